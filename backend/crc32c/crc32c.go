// Package crc32c computes the checksum of an object from those of its parts.
package crc32c

import "hash/crc32"

// Table is for package crc32.
var Table = crc32.MakeTable(crc32.Castagnoli)

// Join returns the CRC32C of two strings from each one's, given the length of
// the second: the first's is multiplied by x^(8n) modulo the polynomial.
func Join(first, second uint32, n int64) uint32 {
	for bit := 0; n > 0 && first != 0; bit, n = bit+1, n>>1 {
		if n&1 != 0 {
			first = multiply(first, bytePowers[bit])
		}
	}
	return first ^ second
}

// Zeros returns the CRC32C of n zero bytes.
func Zeros(n int64) uint32 { return ^Join(^uint32(0), 0, n) }

// bytePowers[i] is x^(8*2^i). As in hash/crc32, the highest bit stands for x^0.
var bytePowers = func() (powers [63]uint32) {
	powers[0] = 1 << (31 - 8)
	for i := 1; i < len(powers); i++ {
		powers[i] = multiply(powers[i-1], powers[i-1])
	}
	return powers
}()

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b * (a >> 31)
		b = b>>1 ^ crc32.Castagnoli*(b&1)
	}
	return product
}
