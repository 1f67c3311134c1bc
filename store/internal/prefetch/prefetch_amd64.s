#include "textflag.h"

TEXT ·Lines(SB), NOSPLIT, $0-16
	MOVQ a+0(FP), AX
	MOVQ b+8(FP), BX
	PREFETCHT0 (AX)
	PREFETCHT0 (BX)
	RET

TEXT ·Span(SB), NOSPLIT, $0-24
	MOVQ mem_base+0(FP), AX
	MOVQ mem_len+8(FP), BX
	ADDQ AX, BX
	ANDQ $~63, AX

next:
	PREFETCHT0 (AX)
	ADDQ       $64, AX
	CMPQ       AX, BX
	JB         next
	RET
