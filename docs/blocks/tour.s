# Uses every engine once. The timing diagrams beside this file are drawn from its run.
.config tiny scalar_unit=true links=true link_latency_cycles=4 link_bytes_per_cycle=8 \
    compact_code=false packed_weights=true
.output name=y shape=3,4 dtype=int8

.label x  # 3 rows of 8
.data int8 1, 2, 3, 4, 0, 1, 0, 1,  2, 2, 2, 2, 1, 0, 1, 0,  3, 1, 2, 1, 1, 1, 1, 1
.label w  # 8 rows of 4, each padded to the port's width
.data int8 1, 0, 0, 0, 0, 0, 0, 0,  2, 1, 0, 0, 0, 0, 0, 0
.data int8 3, 0, 1, 0, 0, 0, 0, 0,  4, 0, 0, 1, 0, 0, 0, 0
.data int8 5, 0, 0, 0, 0, 0, 0, 0,  6, 1, 0, 0, 0, 0, 0, 0
.data int8 7, 0, 1, 0, 0, 0, 0, 0,  8, 0, 0, 1, 0, 0, 0, 0
.label ones  # 4 rows of ones, packed in two bits each
.data hex 2222000f00000000 000f000000000000 0f000f0000000000

label number=0
scalar operation=add result=1 left=1 immediate=16
branch label=0 condition=less left=1 immediate=32

read_host_memory offset=x size=24
read_weights offset=w depth=8
sync
matrix_multiply counts=3 strides=8 depth=8 width=4
activate source.space=accumulators source.strides=1 result.strides=4 counts=3 width=4 \
    shift=1 indexed=result.address:1 after=matrix
send link=east address=32 size=12 after=vector
receive link=west address=64 size=12
write_host_memory segment=output address=64 size=12 after=receive
sync
read_weights offset=ones depth=4 packed=true packed_rows=3
sync
matrix_multiply depthwise=true multiline=true counts=2,2 fill=1,1 strides=1,8 depth=4 width=4
halt
