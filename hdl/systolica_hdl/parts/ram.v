// One read port and one write port, with a write enable for each word of a row.
// Contents start undefined, and so is a word that is read while it is being written.
// Made from systolica_hdl/parts/ram.v.
module systolica_ram #(
  parameter ROWS = 2,
  parameter ROW_BITS = 1,
  parameter WORDS = 1,
  parameter WORD_BITS = 8
) (
  input clk,
  input read_enable,
  input [ROW_BITS-1:0] read_row,
  output reg [WORDS*WORD_BITS-1:0] read_data,
  input [WORDS-1:0] write_enable,
  input [ROW_BITS-1:0] write_row,
  input [WORDS*WORD_BITS-1:0] write_data
);
  (* no_rw_check *)
  reg [WORDS*WORD_BITS-1:0] cells [0:ROWS-1];

  always @(posedge clk)
    if (read_enable) read_data <= cells[read_row];

  genvar word;
  generate
    for (word = 0; word < WORDS; word = word + 1) begin : write
      always @(posedge clk)
        if (write_enable[word])
          cells[write_row][word*WORD_BITS +: WORD_BITS] <= write_data[word*WORD_BITS +: WORD_BITS];
    end
  endgenerate
endmodule
