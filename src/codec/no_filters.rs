//! What stands in for the filters without the feature `jq`.

use super::{
    Edit, FormatError, Line,
    encode::{Group, Output},
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Filters {}

impl Filters {
    pub(super) fn has_program(&self) -> bool {
        false
    }

    pub(super) fn is_empty(&self) -> bool {
        true
    }

    pub(super) fn check(&self, _: &[&str]) -> Result<(), FormatError> {
        Ok(())
    }

    pub(super) fn has_order(&self) -> bool {
        false
    }

    pub(super) fn needs_key(&self) -> bool {
        false
    }

    pub(super) fn apply(
        &self,
        _: &Line<'_>,
        usual: Edit<'_>,
        _: &mut usize,
        mut emit: impl FnMut(Output<'_>, Edit<'_>, Option<&Group>) -> Result<(), FormatError>,
    ) -> Result<(), FormatError> {
        emit(Output::Line, usual, None)
    }
}
