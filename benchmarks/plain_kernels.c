/* An int8 network in plain C, for the CPU of the simulated system. `soc.py` fills in its layers. */
#include "runtime.h"

#include "recording.h"

struct layer {
  int height, width, channels, out_height, out_width, out_channels;
  int kernel_height, kernel_width, stride_y, stride_x, pad_y, pad_x, depth;
  int input_zero, output_zero, low, high;
  const int8_t *weights;
  const int32_t *bias, *multiplier, *shift;
};

static const struct layer layers[] = {LAYERS};
static int8_t buffers[2][1 << 14];

/* TFLite's two roundings. */
static int32_t requantize(int32_t sum, int32_t multiplier, int shift) {
  int32_t high = ((int64_t)sum * multiplier + (1 << 30)) >> 31;
  int32_t mask = (1 << (shift - 31)) - 1;
  return (high >> (shift - 31)) + ((high & mask) > (mask >> 1) + (high < 0));
}

static void convolve(const struct layer layer, const int8_t *in, int8_t *out) {
  int is_depthwise = layer.depth < layer.channels;
  for (int y = 0; y < layer.out_height; y++)
    for (int x = 0; x < layer.out_width; x++)
      for (int c = 0; c < layer.out_channels; c++) {
        const int8_t *w = layer.weights + c * layer.kernel_height * layer.kernel_width * layer.depth;
        int32_t sum = layer.bias[c];
        for (int v = 0; v < layer.kernel_height; v++)
          for (int u = 0; u < layer.kernel_width; u++, w += layer.depth) {
            int row = y * layer.stride_y + v - layer.pad_y;
            int column = x * layer.stride_x + u - layer.pad_x;
            if (row < 0 || row >= layer.height || column < 0 || column >= layer.width) continue;
            const int8_t *pixel = in + (row * layer.width + column) * layer.channels + is_depthwise * c;
            for (int k = 0; k < layer.depth; k++) sum += (pixel[k] - layer.input_zero) * w[k];
          }
        sum = requantize(sum, layer.multiplier[c], layer.shift[c]) + layer.output_zero;
        *out++ = sum < layer.low ? layer.low : sum > layer.high ? layer.high : sum;
      }
}

static void average(int8_t *values, int pixels, int channels) {
  for (int c = 0; c < channels; c++) {
    int32_t sum = 0;
    for (int k = 0; k < pixels; k++) sum += values[k * channels + c];
    values[c] = (sum + (sum > 0 ? pixels : -pixels) / 2) / pixels;
  }
}

int main(void) {
  const int count = sizeof layers / sizeof *layers;
  const int8_t *in = (const int8_t *)recording;
  uint32_t start = cycles_now();
  for (int k = 0; k < count; k++) {
    int8_t *out = buffers[k % 2];
    convolve(layers[k], in, out);
    if (k + 1 == POOLED_LAYER)
      average(out, layers[k].out_height * layers[k].out_width, layers[k].out_channels);
    in = out;
  }
  print_unsigned(cycles_now() - start);
  for (int c = 0; c < layers[count - 1].out_channels; c++) send(' '), print_signed(in[c]);
  print("\n");
  return 0;
}
