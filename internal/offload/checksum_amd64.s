#include "textflag.h"

// 32 bytes loaded from offset n keep the last n bytes of a vector.
DATA keepLast<>+32(SB)/8, $-1
DATA keepLast<>+40(SB)/8, $-1
DATA keepLast<>+48(SB)/8, $-1
DATA keepLast<>+56(SB)/8, $-1
GLOBL keepLast<>(SB), RODATA|NOPTR, $64

// Vectors have no carry flag. So each 64-bit lane is added whole, and may wrap,
// while its high half is also added apart. The sum of the low halves follows
// from the two at the end. That is three operations for 32 bytes.
#define ADD(v, whole, high) \
	VPADDQ v, whole, whole; \
	VPSRLQ $32, v, v;       \
	VPADDQ v, high, high

// func sumAVX2(b []byte) uint64
TEXT ·sumAVX2(SB), NOSPLIT, $0-32
	MOVQ  b_base+0(FP), SI
	MOVQ  b_len+8(FP), CX
	VPXOR Y0, Y0, Y0
	VPXOR Y1, Y1, Y1
	VPXOR Y2, Y2, Y2
	VPXOR Y3, Y3, Y3

	// An odd byte goes apart, so that the last load starts on a word.
	XORL    DX, DX
	BTRQ    $0, CX
	JCC     even
	MOVBLZX (SI)(CX*1), DX

even:
	SUBQ $128, CX
	JB   blocksDone

	PCALIGN $32
block:
	VMOVDQU (SI), Y4
	VMOVDQU 32(SI), Y5
	VMOVDQU 64(SI), Y6
	VMOVDQU 96(SI), Y7
	ADD(Y4, Y0, Y1)
	ADD(Y5, Y2, Y3)
	ADD(Y6, Y0, Y1)
	ADD(Y7, Y2, Y3)
	ADDQ    $128, SI
	SUBQ    $128, CX
	JAE     block

blocksDone:
	ADDQ $96, CX
	JNC  tail

vector:
	VMOVDQU (SI), Y4
	ADD(Y4, Y0, Y1)
	ADDQ    $32, SI
	SUBQ    $32, CX
	JAE     vector

	// CX is now the number of bytes left, less 32.
tail:
	LEAQ    keepLast<>(SB), AX
	VMOVDQU (SI)(CX*1), Y4
	VPAND   32(AX)(CX*1), Y4, Y4
	ADD(Y4, Y2, Y3)

	VPADDQ       Y2, Y0, Y0
	VPADDQ       Y3, Y1, Y1
	VPSLLQ       $32, Y1, Y2
	VPADDQ       Y1, Y0, Y0
	VPSUBQ       Y2, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPADDQ       X1, X0, X0
	VPSHUFD      $0x4E, X0, X1
	VPADDQ       X1, X0, X0
	VMOVQ        X0, AX
	VZEROUPPER
	ADDQ         DX, AX
	MOVQ         AX, ret+24(FP)
	RET
