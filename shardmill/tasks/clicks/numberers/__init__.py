"""How a version's keys get their ids: not at all, from 0, or with counts and reserved ids."""

__all__: list[str] = []
