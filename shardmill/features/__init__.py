"""How the cells of a click log become a model's inputs. Publishing and serving both use this."""

__all__: list[str] = []
