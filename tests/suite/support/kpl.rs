use md5::{Digest, Md5};

/// A KPL aggregate of short records under one key, encoded without the reader's protobuf code.
pub fn aggregate(key: &str, records: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let field = |tag: u8, bytes: &[u8]| {
        let length = u8::try_from(bytes.len()).ok().filter(|length| *length < 128).unwrap();
        [&[tag << 3 | 2, length], bytes].concat()
    };
    let mut message = field(1, key.as_bytes());
    for data in records {
        message.extend(field(3, &[vec![1 << 3, 0], field(3, data.as_ref())].concat()));
    }
    [&[0xf3, 0x89, 0x9a, 0xc2], &message[..], &Md5::digest(&message)].concat()
}
