package gcs

import "hash/crc32"

// joinCRC returns the CRC32C of two runs of bytes from that of each, and the
// length of the second: first·x^(8·length) + second, modulo the polynomial.
func joinCRC(first, second uint32, length int64) uint32 {
	const xToThe8 = 1 << (31 - 8) // the highest bit is x^0
	for power := uint32(xToThe8); length > 0; length >>= 1 {
		if length&1 == 1 {
			first = multiply(first, power)
		}
		power = multiply(power, power)
	}
	return first ^ second
}

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		if a>>31 == 1 {
			product ^= b
		}
		b = b>>1 ^ b&1*crc32.Castagnoli
	}
	return product
}
