//! The models that were seen and have no price, which `status` names.

use std::collections::BTreeSet;

use hookwire_sdk::proto::wire;

use super::PriceList;

/// The names must fit in one report, which has 1 KiB.
const MAX_BYTES: usize = 600;
const MAX_MODEL_BYTES: usize = 100;

#[derive(Default)]
pub(crate) struct Unpriced {
    models: BTreeSet<String>,
    has_more: bool,
}

impl Unpriced {
    pub(crate) fn insert(&mut self, model: &str) {
        let model = if model.is_empty() { "(no name)" } else { model };
        let model = wire::cut(model.to_owned(), MAX_MODEL_BYTES);
        let bytes: usize = self.models.iter().map(|name| name.len() + ", ".len()).sum();
        if bytes + model.len() <= MAX_BYTES {
            self.models.insert(model);
        } else if !self.models.contains(&model) {
            self.has_more = true;
        }
    }

    /// Forgets the models that the operator has priced since.
    pub(crate) fn remove_priced(&mut self, prices: &PriceList) {
        self.models.retain(|model| !prices.has(model));
        self.has_more &= !self.models.is_empty();
    }

    /// Lists the models, if there are any.
    pub(crate) fn names(&self) -> Option<String> {
        let mut names: Vec<&str> = self.models.iter().map(String::as_str).collect();
        names.extend(self.has_more.then_some("and more"));
        (!names.is_empty()).then(|| names.join(", "))
    }
}
