// Listing the files of a zip. Browsers can inflate them, but cannot read the zip's directory.

const END_SIGNATURE = 0x06054b50;
const END_BYTES = 22;
const LONGEST_COMMENT = 0xffff;
const DEFLATED = 8;

const view = async (blob) => new DataView(await blob.arrayBuffer());

/** Gives {path, read} for each file. It is inflated only when it is read, so a large zip takes little memory. */
export async function unzip(zip) {
  const refusal = (cause) => new Error(`${zip.name} ${cause}. Unpack it, and drop the folder.`);
  const tail = await view(zip.slice(-END_BYTES - LONGEST_COMMENT));
  let end = tail.byteLength - END_BYTES;
  while (end >= 0 && tail.getUint32(end, true) !== END_SIGNATURE) end -= 1;
  if (end < 0) throw refusal("is not a whole zip file");
  const [total, length, start] = [tail.getUint16(end + 10, true), tail.getUint32(end + 12, true), tail.getUint32(end + 16, true)];
  if (total === 0xffff || start === 0xffffffff) throw refusal("is too large for the browser");
  const directory = await view(zip.slice(start, start + length));
  const files = [];
  for (let at = 0; at < directory.byteLength; ) {
    const [short, long] = [(offset) => directory.getUint16(at + offset, true), (offset) => directory.getUint32(at + offset, true)];
    const [flags, method, size, header] = [short(8), short(10), long(20), long(42)];
    if (flags & 1 || ![0, DEFLATED].includes(method) || [size, header].includes(0xffffffff)) throw refusal("is locked, or packed in a way that browsers cannot read");
    const path = new TextDecoder().decode(new Uint8Array(directory.buffer, at + 46, short(28))).replaceAll("\\", "/").replace(/^\/+/, "");
    if (path.includes("\ufffd")) throw refusal("has names in an older alphabet");
    at += 46 + short(28) + short(30) + short(32);
    const read = async () => {
      const local = await view(zip.slice(header, header + 30));
      const first = header + 30 + local.getUint16(26, true) + local.getUint16(28, true);
      const packed = zip.slice(first, first + size);
      return method === DEFLATED ? new Response(packed.stream().pipeThrough(new DecompressionStream("deflate-raw"))).blob() : packed;
    };
    if (path && !path.endsWith("/")) files.push({ path, read });
  }
  return files;
}
