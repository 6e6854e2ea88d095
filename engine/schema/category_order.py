"""The order in which categories are shown. Category codes and class indices, which models use, do not depend on it."""

from collections.abc import Callable, Iterable, Sequence

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_MAX_CALENDAR_CATEGORIES = 100


def _index_abbreviations(names: str, min_length: int) -> dict[str, int]:
    """Map each prefix of at least `min_length` letters of the space-separated `names` to the index of its name."""
    return {name[:end]: index for index, name in enumerate(names.split()) for end in range(min_length, len(name) + 1)}


_CALENDAR_INDICES = (_index_abbreviations(_MONTHS, 3), _index_abbreviations(_WEEKDAYS, 2) | {"weds": 2})


def find_calendar_order(categories: Sequence[str]) -> list[int] | None:
    """Return the indices of `categories` in calendar order, or None unless most are months or most are weekdays.

    Names are English, in full or abbreviated, in any case. Other categories, such as "unknown", come last.
    """
    if len(categories) > _MAX_CALENDAR_CATEGORIES:
        return None
    names = [category.strip().removesuffix(".").casefold() for category in categories]
    for index_by_name in _CALENDAR_INDICES:
        if 2 * sum(name in index_by_name for name in names) > len(names):
            sort_keys = [index_by_name.get(name, len(index_by_name)) for name in names]
            return sorted(range(len(names)), key=sort_keys.__getitem__)
    return None


def get_display_order(categories: Sequence[str]) -> list[int]:
    """Return the indices of `categories`: in calendar order for months and weekdays, and otherwise as given."""
    return find_calendar_order(categories) or list(range(len(categories)))


def sort_for_display[T](items: Iterable[T], get_category: Callable[[T], str] = str) -> list[T]:
    """Return `items` in the display order of their categories."""
    item_list = list(items)
    return [item_list[index] for index in get_display_order([get_category(item) for item in item_list])]


def move_in_display_order(categories: Sequence[str], index: int, offset: int) -> int:
    """Return the index of the category that is shown `offset` after `categories[index]`, stopping at either end."""
    order = get_display_order(categories)
    return order[max(0, min(order.index(index) + offset, len(order) - 1))]
