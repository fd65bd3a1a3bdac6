use aws_config::SdkConfig;

use crate::{
    error::{Error, ErrorKind},
    model::StreamName,
};

/// A stream as the user named it.
#[derive(Clone, Debug)]
pub(crate) struct StreamRef {
    pub(crate) name: StreamName,
    pub(super) arn: Option<String>,
}

impl StreamRef {
    pub(crate) fn parse(text: &str, aws: &SdkConfig) -> Result<Self, Error> {
        let invalid = |message| Err(Error::new(ErrorKind::Config, message));
        let (name, arn) = match text.splitn(6, ':').collect::<Vec<_>>()[..] {
            ["arn", _, "kinesis", region, _, resource] => {
                if let Some(ours) = aws.region().filter(|ours| ours.as_ref() != region) {
                    return invalid(format!(
                        "{text} is in {region}, but the region is set to {ours}. Set it to {region}"
                    ));
                }
                (resource.strip_prefix("stream/").unwrap_or_default(), Some(text.to_owned()))
            }
            _ => (text, None),
        };
        if !is_valid_name(name) {
            return invalid(format!(
                "{text:?} is neither a stream's ARN nor its name, which has {NAME_RULE}"
            ));
        }
        Ok(Self { name: name.into(), arn })
    }
}

pub(super) const NAME_RULE: &str = "1 to 128 letters, digits, '_', '.' or '-'";

pub(super) fn is_valid_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}
