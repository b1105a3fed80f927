"""The operators, a file for each family. `systolica.ir.Operator` says what each must state.

All of them decompose into these primitives, for which the compiler has kernels:

- on the array: `ArrayMatMul`, `ArrayConv` and `ArrayGroupedMatMul`
- on the vector unit: `VectorProgram`, `VectorReduce` and `WindowReduce`
- copies: those in `movement`
- at a position that varies by run: those in `cache`
- between chips: `AllGather` and `ReduceScatter`
"""
