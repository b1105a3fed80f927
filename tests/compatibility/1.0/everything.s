# Every directive, and every instruction. Those that need a neighbour are skipped.
.config v5e-mini memory_latency_cycles=8
.batch 1
.define row 8
.segment work 64
.input name=x shape=2,4 dtype=float32 chip_dtype=int8 scale=0.5 zero_point=-1 ties_to_even=true
.output name="row sums" shape=2,2 dtype=int32
.output name=scaled shape=2 dtype=float32
.tap name=total shape=1 dtype=int32
.state name=count shape=1 dtype=int32 offset=0 reset=7
.layer name=total operator=FULLY_CONNECTED shape=2,2 macs=16

.label weights  # four rows of two, 8 bytes apart
.data int8 1, 1, 0, 0, 0, 0, 0, 0,  1, -1, 0, 0, 0, 0, 0, 0
.data hex 01 01 000000000000  01 ff 000000000000
.align 64
.label reals
.data float32 1.5, -2.25
.data bfloat16 0.5, 3

.for 0
read_host_memory segment=input size=8
read_host_memory offset=weights address=64 size=76
read_host_memory segment=work address=0x100 size=4
read_weights from_buffer=true address=64 depth=4 strides=row after=load:2
matrix_multiply counts=2 strides=4 depth=4 width=2 zero_point=-1 after=load:3
activate source.space=accumulators source.strides=1 counts=2 width=2 \
    result.address=512 result.element=int32 result.strides=8 after=matrix:1
activate arithmetic=float source.address=128 source.element=float32 width=2 \
    second.address=136 second.element=bfloat16 term=multiplier \
    low=-8388608 high=2139095040 result.address=528 result.element=float32
sync
read_scalar result=1 address=256
label number=0
scalar operation=add result=1 left=1 immediate=0b101
scalar operation=add result=2 left=2 immediate=1
nop
branch label=0 condition=less left=2 immediate=3
activate source.address=256 multiplier=0 indexed=offset:1 result.address=536 result.element=int32
branch label=1
send link=east address=512 size=9
receive link=west address=600 size=9 after=send:1
label number=1
interrupt
write_host_memory segment=output address=512 size=28
write_host_memory segment=work address=536 size=4
halt
