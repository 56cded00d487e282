"""Views: a published split's samples, selected or weighted without copying any.

view.py has the public methods. A view is a chain of selections (selections.py), and perhaps weights
(weights.py). images.py and clicks.py work those out for each kind, and order.py shuffles them.
"""

__all__: list[str] = []
