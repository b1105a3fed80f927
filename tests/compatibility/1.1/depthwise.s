.config edge-64
.segment input 1632
.segment output 408
.segment work 0
.input name=input0 shape=2,6,8,17 dtype=int8 offset=0 scale=0.05160120502114296 zero_point=-7
.output name=output0 shape=2,3,4,17 dtype=int8 offset=0 scale=0.04941762238740921 zero_point=19
.layer name=depthwise_conv_2d_0 operator=DEPTHWISE_CONV_2D shape=2,3,4,17 macs=3264

.for 0  # depthwise_conv_2d_0
read_host_memory segment=input address=258916 size=816  # 0, word 1
read_host_memory offset=176 address=261976 size=168  # 1, word 3
read_weights depth=5 runs=12 packed=true packed_rows=22  # 2, word 5
matrix_multiply address=258916 depthwise=true y_start=-136 counts=4,3 depth=5 width=17 \
    zero_point=-7 strides=34,272 group_stride=8 kernel=2,2 kernel_strides=17,136 x_limit=136 \
    y_limit=816 multiline=true fill=0,1 after=load:2  # 3, word 15
read_host_memory offset=816 segment=input address=259732 size=816  # 4, word 17
read_weights depth=5 runs=12 packed=true packed_rows=22 after=load:3  # 5, word 19
matrix_multiply address=259732 accumulator=512 depthwise=true y_start=-136 counts=4,3 depth=5 \
    width=17 zero_point=-7 strides=34,272 group_stride=8 kernel=2,2 kernel_strides=17,136 \
    x_limit=136 y_limit=816 multiline=true fill=0,1 after=load:1  # 6, word 20
activate source.space=accumulators source.group_stride=12 source.strides=1 result.address=261364 \
    result.group_stride=8 result.strides=17 channel_address=261976 width=17 channels=all counts=12 \
    rounding=double offset=19 low=-128 high=127 short_biases=true after=load:2,matrix:2  # 7, word 32
write_host_memory segment=output address=261364 size=204 after=vector:1  # 8, word 34
activate source.address=512 source.space=accumulators source.group_stride=12 source.strides=1 \
    result.address=261568 result.group_stride=8 result.strides=17 channel_address=261976 width=17 \
    channels=all counts=12 rounding=double offset=19 low=-128 high=127 short_biases=true \
    after=matrix:1  # 9, word 36
write_host_memory offset=204 segment=output address=261568 size=204 after=vector:1  # 10, word 38
halt  # 11, word 39

.data hex 0800b2a22a4c116f 83188800fef5f8ab ab1f41368b6fdaa1 0970b63680089817  # 0
.data hex c5fec265ec250042 930b07aed397fa88 00d02ef23e65c6be b2dddbee50c505c2  # 32
.data hex 0980087110cafc05 2affc000cf1558a5 e84e539488007892 dea63ce267314d49  # 64
.data hex 3ee32989b8b38008 5af8c7e1fc0b2b27 00b2d3aec77e5fcd dd8800a57b8b3526  # 96
.data hex c94ee0a21d1b46ae 54ad5c800900e111 5ddebbf18e000165 99000128014a9009  # 128
.data hex 0187000113990001 9e0151900001d300 2902ef1bb0eb9104 0c0d99f591dbe1fc  # 160
.data hex fbbf2240a4b2424f 7df2d8423b7adc42 bc11f67ea0f5c642 bbfd0c700cb1466f  # 192
.data hex 2627272627262727 89eff3f30503d5fd f3e03def0720ddfd 0846334b58d22a66  # 224
.data hex c4156d7a2f08094c 9bd4d04cb140c24e fd70a9605fc1ce4b 2627272627272727  # 256
.data hex 4de6000000000000 0000000000000000 01f71e7e00000000 0000000000000000  # 288
.data hex 0000000000000000 0000000000000000 2700000000000000  # 320
