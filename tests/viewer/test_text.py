import pytest

from viewer.text import shorten


@pytest.mark.parametrize("limit", [20, 200])
def test_shortened_text_is_one_line_whatever_its_length(limit):
    text = shorten("y = f(\n    first,\n    second,\n    third,\n)", limit)
    assert "\n" not in text and len(text) <= limit
    assert text.startswith("y = f(") and text.endswith("third, )")
