// Logic on packed spikes that the CPU and CUDA kernels share. NVRTC has no standard headers.
#ifndef UWK_BITS_H
#define UWK_BITS_H

#ifdef __CUDACC__
#define UWK_ANYWHERE __host__ __device__ __forceinline__
#else
#define UWK_ANYWHERE inline
#endif

namespace uwk {

using Word = unsigned int;

// The bits of word `index` that belong to one of `channels` channels.
UWK_ANYWHERE Word channel_mask(long long channels, long long index) {
  const long long left = channels - 32 * index;
  return left >= 32 ? ~0u : (1u << left) - 1;
}

// A spike as the unsigned integer that has its dtype's bits.
template <typename Bits>
struct Encoding {
  Bits one, magnitude;

  UWK_ANYWHERE Word to_bit(Bits value) const { return value == one; }
  UWK_ANYWHERE Bits from_bit(Word word, int bit) const { return -Bits(word >> bit & 1) & one; }
  // Not 0 unless the value is 1 or a zero of either sign.
  UWK_ANYWHERE Bits fault(Bits value) const { return -Bits(value != one) & value & magnitude; }
};

// Three neighbouring words of one row.
struct Triple {
  Word left, middle, right;
};

// What each of the denoiser's three passes takes to lie outside the image.
UWK_ANYWHERE constexpr Word denoise_border(int pass) { return pass < 2 ? ~0u : 0u; }

// Fill where the four edge neighbours fire; then the four corners; then clear lone spikes.
UWK_ANYWHERE Word denoise_word(int pass, Triple above, Triple row, Triple below) {
  if (pass == 0) return row.middle | (above.middle & below.middle & row.left & row.right);
  if (pass == 1) return row.middle | (above.left & above.right & below.left & below.right);
  return row.middle & (above.left | above.middle | above.right | row.left | row.right | below.left |
                       below.middle | below.right);
}

}  // namespace uwk

#endif
