"""WebP's header. Its decoder reserves the whole canvas as it opens a file, so the size is needed before that."""


def is_webp(data: bytes) -> bool:
    return data[:4] == b"RIFF" and data[8:12] == b"WEBP"


def canvas_size(data: bytes) -> tuple[int, int]:
    def field(byte: int, bit: int, length: int) -> int:
        return (int.from_bytes(data[byte : byte + 8], "little") >> bit) % 2**length

    match data[12:16]:
        case b"VP8 ":  # lossy
            return field(26, 0, 14), field(28, 0, 14)
        case b"VP8L":  # lossless
            return field(21, 0, 14) + 1, field(21, 14, 14) + 1
        case b"VP8X":  # with alpha, metadata or frames
            return field(24, 0, 24) + 1, field(27, 0, 24) + 1
    return 0, 0
