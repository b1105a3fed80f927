import re

from docs.generate.tables import TABLES


def test_only_operands_with_bits_have_a_bit_range():
    text = TABLES["instructions"]()
    ranges = re.findall(r"\d\[(-?\d+):(\d+)\]", text)
    assert ranges and all(int(high) >= int(low) for high, low in ranges)
    optional = [row for row in text.splitlines() if re.match(r"\| `\S+` \| [^|]*, with ", row)]
    assert optional and all(row.endswith("| absent |") for row in optional)
