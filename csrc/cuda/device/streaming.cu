// For memory that is read once.
#if __CUDA_ARCH__ >= 800
#define NEIGHBOURS_TOO ".L2::256B"
#else
#define NEIGHBOURS_TOO
#endif

inline Word<16> read_once(const void* from) {
  Word<16> word;
  asm volatile("ld.global.L1::no_allocate" NEIGHBOURS_TOO ".v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(word.parts[0]), "=r"(word.parts[1]), "=r"(word.parts[2]), "=r"(word.parts[3])
               : "l"(from));
  return word;
}
