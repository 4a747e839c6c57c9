"""Characters that JSON allows raw and a terminal acts on. `str.translate` with this table keeps the JSON's value."""

JSON_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))}
