use std::{
    io::{self, Write},
    sync::Arc,
};

use parquet::basic::Compression::{SNAPPY, ZSTD};

use super::{Compression, Objects, packing::Container};
use crate::{
    codec::{
        Format, FormatError,
        encode::{Encode, Text, parquet::Parquet},
        rows::Column,
    },
    sink::SinkError,
};

impl Objects {
    /// Writes Parquet, compressed with Snappy unless Zstandard is [chosen](Self::compress). Each field fills
    /// the column of its name, and the rest go into the column `_extra`. With no columns, a line's own
    /// fields are those.
    ///
    /// # Errors
    ///
    /// If two columns have one name, or one can never be filled.
    pub fn parquet(mut self, columns: impl IntoIterator<Item = Column>) -> Result<Self, FormatError> {
        self.packing.container = Arc::new(Parquet::new(columns.into_iter().collect(), &self.chunker.format)?);
        self.check_names()
    }
}

impl Container for Parquet {
    fn encoder(self: Arc<Self>, _: &Format) -> Box<dyn Encode> {
        self.rows()
    }

    fn extension(&self, compression: Option<Compression>) -> Result<String, SinkError> {
        if compression == Some(Compression::Gzip) {
            return Err(SinkError::fatal(
                "Parquet is compressed with Snappy or Zstandard, and not with gzip",
            ));
        }
        Ok("parquet".into())
    }

    fn is_plain(&self, _: Option<Compression>) -> bool {
        false
    }

    fn write(
        &self,
        rows: &Text,
        compression: Option<Compression>,
        file: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        Ok(self.convert(rows, compression.map_or(SNAPPY, |_| ZSTD(Default::default())), file)?)
    }

    fn column_names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| column.name.as_str()).collect()
    }
}
