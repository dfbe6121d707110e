// Packs files into a zip for the server to read. Nothing is compressed, so the files stay on disk until they are sent.
// The layout is that of PKWARE's APPNOTE, sections 4.3 and 4.5.3. It is always Zip64, which has no limit to check.

const VERSION = 45;
const UTF8_NAMES = 0x800;
const JANUARY_1980 = 0x21;
const SEE_ZIP64 = 0xffffffff;

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, byte) => {
  let value = byte;
  for (let bit = 0; bit < 8; bit++) value = value & 1 ? 0xedb88320 ^ (value >>> 1) : value >>> 1;
  return value;
});

async function crc32(file) {
  const reader = file.stream().getReader();
  let crc = -1;
  while (true) {
    const { value: chunk, done } = await reader.read();
    if (done) return ~crc >>> 0;
    for (let at = 0; at < chunk.length; at++) crc = CRC_TABLE[(crc ^ chunk[at]) & 0xff] ^ (crc >>> 8);
  }
}

const littleEndian = (size) => (value) => Array.from({ length: size }, (_, at) => Math.floor(value / 256 ** at) % 256);
const u16 = littleEndian(2);
const u32 = littleEndian(4);
const u64 = littleEndian(8);
const bytes = (...fields) => Uint8Array.from(fields.flat(2));

/** The header that goes before a file, and its entry in the directory at the end. */
function headers(path, size, crc, offset) {
  const name = [...new TextEncoder().encode(path)];
  const about = [
    u16(VERSION),
    u16(UTF8_NAMES),
    u16(0),
    u16(0),
    u16(JANUARY_1980),
    u32(crc),
    u32(SEE_ZIP64),
    u32(SEE_ZIP64),
    u16(name.length),
  ];
  const sizes = [u16(1), u16(16), u64(size), u64(size)].flat();
  const sizesAndOffset = [u16(1), u16(24), u64(size), u64(size), u64(offset)].flat();
  const noCommentOrAttributes = Array(10).fill(0);
  return {
    local: bytes(u32(0x04034b50), about, u16(sizes.length), name, sizes),
    central: bytes(
      u32(0x02014b50),
      u16(VERSION),
      about,
      u16(sizesAndOffset.length),
      noCommentOrAttributes,
      u32(SEE_ZIP64),
      name,
      sizesAndOffset,
    ),
  };
}

function ending(entries, directoryStart, directorySize) {
  const directory = [u64(entries), u64(entries), u64(directorySize), u64(directoryStart)];
  const record = [u32(0x06064b50), u64(44), u16(VERSION), u16(VERSION), u32(0), u32(0), ...directory];
  const locator = [u32(0x07064b50), u32(0), u64(directoryStart + directorySize), u32(1)];
  const classicRecord = [u32(0x06054b50), u32(0), u32(SEE_ZIP64), u32(SEE_ZIP64), u32(SEE_ZIP64), u16(0)];
  return bytes(record, locator, classicRecord);
}

/** `found` are {file, path}. */
export async function zip(found, signal, onProgress) {
  const parts = [];
  const directory = [];
  let offset = 0;
  for (const { file, path } of found) {
    signal.throwIfAborted();
    onProgress("Packing the files", directory.length / found.length);
    const crc = await crc32(file).catch(() => {
      throw new Error(`${path} cannot be read. It may have been moved or changed since you chose it.`);
    });
    const { local, central } = headers(path, file.size, crc, offset);
    parts.push(local, file);
    directory.push(central);
    offset += local.length + file.size;
  }
  const directorySize = directory.reduce((sum, entry) => sum + entry.length, 0);
  return new File([...parts, ...directory, ending(found.length, offset, directorySize)], "catalogue.zip");
}
