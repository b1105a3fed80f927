import re

from docs.generate.tables import TABLES
from systolica import PRESETS


def test_only_operands_with_bits_have_a_bit_range():
    text = TABLES["instructions"]()
    ranges = re.findall(r"\d\[(-?\d+):(\d+)\]", text)
    assert ranges and all(int(high) >= int(low) for high, low in ranges)
    optional = [row for row in text.splitlines() if re.match(r"\| `\S+` \| [^|]*, with ", row)]
    options = [re.search(r", with (\w+)", row)[1] for row in optional]
    has_bits = [getattr(PRESETS["edge-64"], option) for option in options]
    assert {*has_bits} == {False, True}
    assert [not row.endswith("| absent |") for row in optional] == has_bits
