use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

/// Whether a file ends in the middle of a line, as a full disk or a kill can leave it.
pub(super) fn ends_in_mid_line(path: &Path) -> bool {
    let last_byte = || -> io::Result<[u8; 1]> {
        let (mut file, mut byte) = (File::open(path)?, [0]);
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut byte).map(|()| byte)
    };
    path.is_file() && last_byte().is_ok_and(|byte| byte != *b"\n")
}
