#include "metal/memory.h"

namespace mg::metal {
namespace {

constexpr size_t kPageBytes = 16384;  // Apple silicon's, and a multiple of Intel's (B91)
constexpr size_t kRowBytes = 16;      // what MPSNDArray may pad a row to (B89)

// B96. A texture buffer's limit is from the Metal feature set tables.
constexpr size_t kMaxFlatSide = 16384;
constexpr size_t kMaxVolumeSide = 2048;
constexpr size_t kMaxLayers = 2048;
constexpr size_t kMaxBufferTexels = size_t{1} << 28;

struct Buffer : Memory {
  Held<id<MTLBuffer>> buffer;
};

MTLPixelFormat pixel_format(const TextureDescriptor& descriptor) {
  const size_t channels = descriptor.channels;
  if (channels != 1 && channels != 2 && channels != 4) {
    fail(ErrorKind::Value, "a Metal texel has 1, 2 or 4 channels, not ", channels);
  }
  const auto pick = [&](MTLPixelFormat one, MTLPixelFormat two, MTLPixelFormat four) {
    return channels == 1 ? one : channels == 2 ? two : four;
  };
  switch (descriptor.dtype) {
    case DType::Bool:
    case DType::UInt8:
      return pick(MTLPixelFormatR8Uint, MTLPixelFormatRG8Uint, MTLPixelFormatRGBA8Uint);
    case DType::UInt16:
      return pick(MTLPixelFormatR16Uint, MTLPixelFormatRG16Uint, MTLPixelFormatRGBA16Uint);
    case DType::UInt32:
      return pick(MTLPixelFormatR32Uint, MTLPixelFormatRG32Uint, MTLPixelFormatRGBA32Uint);
    case DType::Int8:
      return pick(MTLPixelFormatR8Sint, MTLPixelFormatRG8Sint, MTLPixelFormatRGBA8Sint);
    case DType::Int16:
      return pick(MTLPixelFormatR16Sint, MTLPixelFormatRG16Sint, MTLPixelFormatRGBA16Sint);
    case DType::Int32:
      return pick(MTLPixelFormatR32Sint, MTLPixelFormatRG32Sint, MTLPixelFormatRGBA32Sint);
    case DType::Float16:
      return pick(MTLPixelFormatR16Float, MTLPixelFormatRG16Float, MTLPixelFormatRGBA16Float);
    case DType::Float32:
      return pick(MTLPixelFormatR32Float, MTLPixelFormatRG32Float, MTLPixelFormatRGBA32Float);
    default: fail(ErrorKind::Type, "Metal has no texture format for ", descriptor.dtype);
  }
}

struct KindTraits {
  MTLTextureType type;
  const char* name;
  size_t width, height, depth;  // the largest
};

KindTraits traits_of(TextureKind kind) {
  switch (kind) {
    case TextureKind::Buffer:
      return {MTLTextureTypeTextureBuffer, "texture buffer", kMaxBufferTexels, 1, 1};
    case TextureKind::Flat: return {MTLTextureType2D, "2-D texture", kMaxFlatSide, kMaxFlatSide, 1};
    case TextureKind::Volume:
      return {MTLTextureType3D, "3-D texture", kMaxVolumeSide, kMaxVolumeSide, kMaxVolumeSide};
    default:
      return {MTLTextureType2DArray, "texture array", kMaxFlatSide, kMaxFlatSide, kMaxLayers};
  }
}

// Metal ends the process for a size past its limits (B96).
MTLTextureDescriptor* checked_descriptor(const TextureDescriptor& wanted) {
  const KindTraits kind = traits_of(wanted.kind);
  const auto fits = [](size_t side, size_t most) { return side >= 1 && side <= most; };
  if (!fits(wanted.width, kind.width) || !fits(wanted.height, kind.height) ||
      !fits(wanted.depth, kind.depth)) {
    fail(ErrorKind::Value, "a Metal ", kind.name, " is from 1 x 1 x 1 to ", kind.width, " x ",
         kind.height, " x ", kind.depth, " texels, not ", wanted.width, " x ", wanted.height, " x ",
         wanted.depth);
  }
  MTLTextureDescriptor* descriptor = [MTLTextureDescriptor new];
  descriptor.textureType = kind.type;
  descriptor.pixelFormat = pixel_format(wanted);
  descriptor.width = wanted.width;
  descriptor.height = wanted.height;
  descriptor.depth = wanted.kind == TextureKind::Volume ? wanted.depth : 1;
  descriptor.arrayLength = wanted.kind == TextureKind::Array ? wanted.depth : 1;
  descriptor.usage = MTLTextureUsageShaderRead | MTLTextureUsageShaderWrite;
  descriptor.storageMode = MTLStorageModePrivate;  // the one mode that every Mac has (B93)
  return descriptor;
}

size_t packed_row_bytes(const TextureDescriptor& descriptor) {
  return descriptor.width * descriptor.channels * itemsize(descriptor.dtype);
}

std::shared_ptr<Memory> texture_memory(id<MTLTexture> native, const TextureDescriptor& descriptor) {
  const size_t nbytes = packed_row_bytes(descriptor) * descriptor.height * descriptor.depth;
  if (!native) fail(ErrorKind::Memory, "Metal could not allocate a texture of ", nbytes, " bytes");
  auto memory = std::make_shared<Texture>();
  memory->texture.object = native;
  memory->descriptor = descriptor;
  memory->nbytes = nbytes;
  memory->handle = (__bridge void*)native;
  return memory;
}

// B95. The one row of a texture buffer is padded here, so its buffer must have room for that.
id<MTLTexture> texture_over(id<MTLDevice> device, const TextureDescriptor& wanted,
                            MTLTextureDescriptor* descriptor, Binding over, size_t row_bytes) {
  if (wanted.kind != TextureKind::Buffer && wanted.kind != TextureKind::Flat) {
    fail(ErrorKind::Value, "a Metal ", traits_of(wanted.kind).name, " cannot lie over a buffer");
  }
  const size_t alignment = linear_alignment(device, wanted);
  const size_t packed = packed_row_bytes(wanted);
  if (wanted.kind == TextureKind::Buffer) row_bytes = round_up(packed, alignment);
  if (over.offset % alignment != 0 || row_bytes % alignment != 0 || row_bytes < packed) {
    fail(ErrorKind::Value, "a texture over a buffer needs an offset (", over.offset, ") and rows (",
         row_bytes, " bytes, for ", packed, " bytes of texels) that are multiples of ", alignment);
  }
  id<MTLBuffer> buffer = address_of(over, 0).buffer;
  if (row_bytes > (buffer.length - over.offset) / wanted.height) {
    fail(ErrorKind::Value, "a buffer of ", buffer.length, " bytes is too short for ", wanted.height,
         " texture rows of ", row_bytes, " bytes from offset ", over.offset);
  }
  descriptor.storageMode = buffer.storageMode;
  descriptor.cpuCacheMode = buffer.cpuCacheMode;
  return [buffer newTextureWithDescriptor:descriptor offset:over.offset bytesPerRow:row_bytes];
}

void require_own(id<MTLDevice> device, id<MTLResource> resource) {
  if (!resource) fail(ErrorKind::Value, "a Metal handle cannot be null");
  if (resource.device.registryID != device.registryID) {
    fail(ErrorKind::Value, "this Metal handle belongs to ", to_text(resource.device.name),
         ", not to ", to_text(device.name));
  }
}

}  // namespace

id<MTLBuffer> new_buffer(id<MTLDevice> device, size_t nbytes) {
  const size_t most = device.maxBufferLength / kRowBytes * kRowBytes;
  id<MTLBuffer> buffer = nil;
  if (nbytes <= most) {  // B94
    buffer = [device newBufferWithLength:round_up(nbytes, kRowBytes)
                                 options:MTLResourceStorageModeShared];
  }
  if (!buffer) {
    fail(ErrorKind::Memory, "Metal could not allocate ", nbytes, " bytes (a buffer holds at most ",
         most, ")");
  }
  return buffer;
}

std::shared_ptr<Memory> buffer_memory(id<MTLBuffer> buffer, size_t nbytes) {
  auto memory = std::make_shared<Buffer>();
  memory->buffer.object = buffer;
  memory->nbytes = nbytes;
  memory->handle = (__bridge void*)buffer;
  // Private memory has no address, and managed memory has two copies (B93, B105).
  if (buffer.storageMode == MTLStorageModeShared) {
    memory->host = static_cast<std::byte*>(buffer.contents);
  }
  return memory;
}

// The rest of the last page is mapped too, so only the start must be aligned (B91, B92).
std::shared_ptr<Memory> host_memory(id<MTLDevice> device, void* data, size_t nbytes) {
  const size_t length = round_up(nbytes, kPageBytes);
  const bool is_aligned = reinterpret_cast<uintptr_t>(data) % kPageBytes == 0;
  if (!is_aligned || length == 0 || length > device.maxBufferLength) return nullptr;
  id<MTLBuffer> buffer = [device newBufferWithBytesNoCopy:data
                                                   length:length
                                                  options:MTLResourceStorageModeShared
                                              deallocator:nil];
  return buffer ? buffer_memory(buffer, nbytes) : nullptr;
}

std::shared_ptr<Memory> foreign_buffer(id<MTLDevice> device, void* handle, size_t nbytes) {
  id<MTLBuffer> buffer = (__bridge id<MTLBuffer>)handle;
  require_own(device, buffer);
  if (nbytes > buffer.length) {  // B12
    fail(ErrorKind::Value, "this MTLBuffer has ", buffer.length, " bytes, but ", nbytes,
         " are needed");
  }
  return buffer_memory(buffer, nbytes);
}

std::shared_ptr<Memory> new_texture(id<MTLDevice> device, const TextureDescriptor& wanted,
                                    Binding over, size_t row_bytes) {
  MTLTextureDescriptor* descriptor = checked_descriptor(wanted);
  std::shared_ptr<Memory> backing;  // the texture retains its buffer
  if (!over.memory && wanted.kind == TextureKind::Buffer) {
    const size_t nbytes = round_up(packed_row_bytes(wanted), linear_alignment(device, wanted));
    backing = buffer_memory(new_buffer(device, nbytes), nbytes);
    over = {backing.get(), 0};
  }
  return texture_memory(over.memory ? texture_over(device, wanted, descriptor, over, row_bytes)
                                    : [device newTextureWithDescriptor:descriptor],
                        wanted);
}

std::shared_ptr<Memory> foreign_texture(id<MTLDevice> device, void* handle,
                                        const TextureDescriptor& wanted) {
  id<MTLTexture> texture = (__bridge id<MTLTexture>)handle;
  require_own(device, texture);
  MTLTextureDescriptor* expected = checked_descriptor(wanted);
  if (texture.textureType != expected.textureType || texture.pixelFormat != expected.pixelFormat ||
      texture.width != expected.width || texture.height != expected.height ||
      texture.depth != expected.depth || texture.arrayLength != expected.arrayLength) {
    fail(ErrorKind::Value, "this MTLTexture is not a ", traits_of(wanted.kind).name, " of ",
         wanted.width, " x ", wanted.height, " x ", wanted.depth, " texels of ", wanted.channels,
         " ", wanted.dtype, " channels");
  }
  return texture_memory(texture, wanted);
}

size_t linear_alignment(id<MTLDevice> device, const TextureDescriptor& descriptor) {
  const MTLPixelFormat format = pixel_format(descriptor);
  return descriptor.kind == TextureKind::Buffer
             ? [device minimumTextureBufferAlignmentForPixelFormat:format]
             : [device minimumLinearTextureAlignmentForPixelFormat:format];
}

Address address_of(Binding binding, size_t nbytes) {
  const auto* memory = dynamic_cast<const Buffer*>(binding.memory);
  if (!memory) fail(ErrorKind::Type, "this memory is not a Metal buffer");
  if (binding.offset > memory->nbytes || nbytes > memory->nbytes - binding.offset) {
    fail(ErrorKind::Value, "a buffer of ", memory->nbytes, " bytes is too short for ", nbytes,
         " bytes from offset ", binding.offset);
  }
  return {memory->buffer.object, binding.offset};
}

}  // namespace mg::metal
