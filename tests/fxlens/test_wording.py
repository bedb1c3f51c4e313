import pytest

from fxlens.wording import listed


@pytest.mark.parametrize(
    ("words", "options", "text"),
    [
        ("", {}, ""),
        ("a", {}, "a"),
        ("abc", {"limit": 3}, "a, b and c"),
        ("abcd", {"limit": 3}, "a, b and 2 more"),
        ("abcd", {"limit": 1}, "a and 3 more"),
        ("abcd", {"limit": 3, "total": 2002}, "a, b and 2,000 more"),
    ],
)
def test_a_list_says_how_many_it_leaves_out(words, options, text):
    assert listed(list(words), **options) == text
