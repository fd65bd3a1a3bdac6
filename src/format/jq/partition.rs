//! Hive's `name=value` folders.

use jaq_json::Val;

use super::{
    Filter,
    value::{Output, kind_of, text_of},
};
use crate::format::FormatError;

const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
/// What a file system allows in one name.
const LONGEST_FOLDER: usize = 255;
/// S3 allows 1,024 bytes for the whole key.
const LONGEST_PATH: usize = 512;

#[derive(Clone, Debug)]
pub(crate) struct Partition {
    pub(crate) name: String,
    filter: Filter,
}

impl Partition {
    #[cfg(feature = "file")]
    pub(crate) fn new(name: &str, filter: &str) -> Result<Self, FormatError> {
        // Readers skip a folder that begins with `_`.
        let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.len() <= 128
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_plain {
            return Err(FormatError(
                "a partition's name is a letter, followed by letters, digits and _".into(),
            ));
        }
        Ok(Self { name: name.into(), filter: Filter::compile(filter)? })
    }

    pub(super) fn add_folder(&self, line: Val, path: &mut String) -> Result<(), FormatError> {
        let in_partition = |error: FormatError| FormatError(format!("the partition {}: {error}", self.name));
        let folder = format!("{}={}", self.name, self.escaped_value(line).map_err(in_partition)?);
        path.extend([if path.is_empty() { "" } else { "/" }, &folder]);
        if folder.len() > LONGEST_FOLDER || path.len() > LONGEST_PATH {
            return Err(in_partition(FormatError(format!(
                "its value is too long: a folder may have {LONGEST_FOLDER} bytes, and all of them {LONGEST_PATH}"
            ))));
        }
        Ok(())
    }

    fn escaped_value(&self, line: Val) -> Result<String, FormatError> {
        let mut only = None;
        self.filter.run(line, |value| match only.replace(value) {
            Some(_) => Err(FormatError("the filter gives more than one value".into())),
            None => Ok(()),
        })?;
        let (value, mut json) = (only.unwrap_or_default(), Vec::new());
        let text = match (&value, text_of(&value)?) {
            (Val::Null, _) | (_, Some("")) => NO_VALUE,
            (_, Some(text)) => text,
            (Val::Bool(_) | Val::Num(_), _) => {
                Output { bytes: &mut json, start: 0, limit: usize::MAX }.json(&value)?;
                str::from_utf8(&json).unwrap_or_default()
            }
            _ => {
                return Err(FormatError(format!(
                    "the filter gives {}, which cannot name a folder",
                    kind_of(&value)
                )));
            }
        };
        let mut escaped = String::new();
        for character in text.chars().take(LONGEST_FOLDER) {
            match character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
                true => escaped.push_str(&format!("%{:02X}", u32::from(character))),
                false => escaped.push(character),
            }
        }
        Ok(escaped)
    }
}
