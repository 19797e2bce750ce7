"""JSON values on both sides of every bound that the kernel has, and ways to spoil them."""

import json
import struct

SCALARS = r"""
    null true false 0 -0 -0.0 0.0 7 -7 007 32767 32768 -32768 -32769 2147483647 2147483648 16777216
    16777217 9007199254740992 9007199254740993 9223372036854775807 9223372036854775808
    -9223372036854775808 -9223372036854775809 123456789012345678901234567890 2932896 2932897 -719162
    -719163 253402300799 253402300800 1700000000 1700000000123 1700000000123456 1700000000123456000
    1700000000123456789 -1700000000123456789 1700000000.5 1700000000.1234567 -1.5 2.0 2.5 1.50 12.345
    99.99 100.00 0.001 0.00001234 10000.0001 1. .5 1e 1e+ 1e2 1E-2 1.5e300 1e-310 1E-400 1e999 1e9999 0e0
    3.4028235e38 1e39 1.17549e-38 0.1 0.10000000149011612 1.2345678 0.10000000000000001
    0.100000000000000001 0.30000000000000004 9007199254740993.0 1.0000000000000000000 NaN "" "x" "007" "7"
    "-7" "+7" "1.50" "1e2" "-0" "1700000000" "true" "FALSE" "null" "a,b" "abcd" "éé😀" "\u00e9"
    "\ud83d\ude00" "\ud800" "\udc00" "\ud800\u0041" "\u0000" "\\u0000" "\u001f\u007f" "\"\\\/\b\f\n\r\t"
    "\x" "\u+123" "aGk=" "aGk" "aGl=" "-_8=" "[1]" "2026-01-31" "2024-02-29" "2026-02-29" "1900-02-29"
    "0000-01-01" "0001-01-01" "9999-12-31" "2026-1-31" "09:00:00" "09:00:00.5" "23:59:59.999999"
    "23:59:59.9999999" "24:00:00" "09:00:60" "09:00" "09:00:00Z" "09:00:00." "2026-01-31T09:00:00"
    "2026-01-31T09:00:00.123" "2026-01-31T09:00:00Z" "2026-01-31t09:00:00z"
    "2026-01-31T09:00:00.120000000-05:30" "2026-01-31T09:00:00.1234567+01:00" "2026-01-31T09:00:00+0100"
    "2026-01-31T09:00:00+24:00" "2026-01-31T09:00:00-00:00" "2026-01-31T09:00:00.5\u0031Z"
    "1969-12-31T23:59:59.9996Z" "0001-01-01T00:00:00Z" "9999-12-31T23:59:59.999999Z"
    "2026-01-31\u002009:00:00Z" "0123abcd-0000-4000-8000-00000000AB07" "0123abcd000040008000000000000007"
    "0123abcd-0000-4000-8000-00000000ab0g"
""".split()  # noqa: SIM905
SCALARS += ['"2026-01-31 09:00:00Z"', '" 7 "', f'"{"long " * 60}"', f'"{"x" * 200}\\n{"y" * 70}"', "9" * 101]
NESTS = r"""
    [] {} [1,null,2] [[1],[]] [[[[1]]]] [1,] [,] {"x":1,"y":["a",null]} {"y":[],"x":null} {"x":1,"x":1}
    {"x":1,} {"x":1,"\u0078":2} {"x":1,"z":null} {"z":null,"z":null} {"x":1,"z":2}
    [{"x":1},null,{"y":["b"]}] {"é":{"":[]}} [{"x":{"x":1,"x":2}}] {x:1} {"x"} [1.50,1e2,"\u00e9\/\u001F"]
""".split()  # noqa: SIM905
NESTS += ['{ "x" : 1 ,\n\t"y" : [ "a b" ] }', json.dumps({f"k{n}": n for n in range(30)})]
NESTS += [NESTS[-1].replace("k29", "k3"), "[" * 70 + "]" * 70]
VALUES = SCALARS + NESTS


def any_value(chance):
    match chance.randrange(8):
        case 0:
            return repr(struct.unpack("d", chance.randbytes(8))[0])
        case 1:
            return f"{chance.uniform(-1, 1) * 10 ** chance.randrange(-3, 12):.{chance.randrange(19)}f}"
        case 2:
            return str(chance.randrange(-(2 ** (bits := chance.randrange(66))), 2**bits))
        case 3:
            day = f"{chance.randrange(2, 9999):04}-{chance.randrange(1, 13):02}-{chance.randrange(1, 32):02}"
            time = f"T{chance.randrange(24):02}:07:09.{chance.randrange(10 ** chance.randrange(1, 9))}"
            return f'"{day}{chance.choice(["", time, time + "Z", time + "-11:45"])}"'
    return chance.choice(VALUES)


def spoiled(chance, payload, letters=b'0-9.e,:"\\ {}[]\xff\n\0'):
    """Mostly as it is, and else with a byte changed, added or gone."""
    if chance.random() > 0.15 or not payload:
        return payload
    at = chance.randrange(len(payload))
    return (
        payload[:at]
        + bytes(chance.choices(letters, k=chance.randrange(2)))
        + payload[at + chance.randrange(2) :]
    )
