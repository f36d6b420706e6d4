//! The providers' published prices, from the crate `genai-prices`, which has them built in.
//!
//! One model costs different amounts at different providers, and nothing on the operator's own
//! machine. So this module first decides whose prices apply, and gives no cost where it cannot.

use genai_prices::{Calculator, PriceCalculation, PriceRequest, UsageKey};

use super::{Cost, Request};
use crate::usage::Usage;

/// Hermes's providers that are paid for by subscription, and not by the token.
const SUBSCRIPTIONS: [&str; 1] = ["openai-codex"];
/// Hermes's providers that run on the operator's own machine, where a model may have any name.
const LOCAL: [&str; 2] = ["ollama", "lmstudio"];
/// How the names of models begin that only their makers run, and what OpenRouter calls each maker.
/// Any gateway in between passes the maker's price on.
const PROPRIETARY: [(&str, &str); 7] = [
    ("claude", "anthropic"),
    ("gemini", "google"),
    ("gpt-", "openai"),
    ("chatgpt", "openai"),
    ("o1", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
];
/// The suffixes by which OpenRouter is told how to choose among a model's hosts.
const ROUTING_SUFFIXES: [&str; 4] = [":nitro", ":floor", ":exacto", ":online"];

/// Decodes the prices now, which otherwise delays the first request by tens of milliseconds.
pub(crate) fn load() {
    let _ = Calculator::bundled();
}

/// Whether this is a model of OpenAI, Anthropic or Google whose weights are not public.
pub(crate) fn is_proprietary(model: &str) -> bool {
    maker_of(model).is_some()
}

fn maker_of(model: &str) -> Option<&'static str> {
    let name = without_maker(model).to_lowercase();
    let (_, maker) = PROPRIETARY
        .iter()
        .find(|(start, _)| name.starts_with(start))?;
    (!name.starts_with("gpt-oss")).then_some(maker)
}

/// Turns `anthropic/claude-opus-4` into `claude-opus-4`.
fn without_maker(model: &str) -> &str {
    model.rsplit('/').next().unwrap_or(model)
}

pub(super) fn cost(request: Request) -> Option<Cost> {
    if LOCAL.contains(&request.provider) {
        return None;
    }
    let provider = provider_of(request);
    // OpenRouter may answer with the name of the model's paid form.
    let is_free = provider == Some("openrouter") && request.model.ends_with(":free");
    if is_free || SUBSCRIPTIONS.contains(&request.provider) {
        return Some(Cost::default());
    }
    request.models().find_map(|model| {
        let unrouted = ROUTING_SUFFIXES
            .iter()
            .find_map(|suffix| model.strip_suffix(suffix));
        let mut entries = entries(provider, unrouted.unwrap_or(model)).into_iter();
        entries.find_map(|entry| entry.cost(request))
    })
}

/// The address goes first, since Hermes calls any provider `custom` whose address the user wrote.
fn provider_of(request: Request) -> Option<&'static str> {
    let calculator = Calculator::bundled();
    let by_address = calculator.find_provider(None, Some(request.base_url));
    let by_name = || calculator.find_provider(Some(request.provider), None);
    let found = by_address
        .ok()
        .flatten()
        .or_else(|| by_name().ok().flatten());
    found.map(|provider| provider.id())
}

/// Where a model may stand in the prices.
struct Entry {
    provider: &'static str,
    model: String,
}

/// The entries to try for a model, best first.
fn entries(provider: Option<&'static str>, model: &str) -> Vec<Entry> {
    let mut entries = Vec::from_iter(provider.map(|provider| (provider, model.to_owned())));
    // A suffix after a colon may change the price.
    if let Some(maker) = maker_of(model).filter(|_| !model.contains(':')) {
        let name = without_maker(model);
        entries.push((maker, name.to_owned()));
        // OpenRouter spells some names its own way, and Hermes and other gateways follow it.
        entries.push(("openrouter", format!("{maker}/{name}")));
    }
    entries
        .into_iter()
        .map(|(provider, model)| Entry { provider, model })
        .collect()
}

impl Entry {
    /// The library gives one amount for all of the input. So the prompt is priced as if nothing
    /// were cached, and again with its cache reads, and the differences give each part's share.
    fn cost(&self, request: Request) -> Option<Cost> {
        let usage = request.usage;
        let (reads, writes) = (usage.cache_read_tokens, usage.cache_write_tokens);
        let whole = self.calculate(request, reads, writes)?;
        // The library goes by how a name begins, and a model's fast mode costs more.
        if self.model.ends_with("-fast") && !whole.model_id.contains("fast") {
            return None;
        }
        let uncached = self.calculate(request, 0, 0)?.input_price;
        let with_reads = self.calculate(request, reads, 0)?.input_price;

        let per_token = uncached / usage.all_input().max(1) as f64;
        let plain = |tokens: u32| per_token * f64::from(tokens);
        Some(Cost {
            input: plain(usage.input_tokens),
            cache_read: (plain(reads) + with_reads - uncached).max(0.0),
            cache_write: (plain(writes) + whole.input_price - with_reads).max(0.0),
            output: whole.output_price,
            fee: (whole.total_price - whole.input_price - whole.output_price).max(0.0),
        })
    }

    fn calculate(&self, request: Request, reads: u32, writes: u32) -> Option<PriceCalculation> {
        let Usage {
            output_tokens,
            reasoning_tokens,
            ..
        } = request.usage;
        // In the library's counts, as in OpenTelemetry's, each whole includes its parts.
        let usage = genai_prices::Usage::from([
            (UsageKey::INPUT_TOKENS, request.usage.all_input() as f64),
            (UsageKey::CACHE_READ_TOKENS, reads.into()),
            (UsageKey::CACHE_WRITE_TOKENS, writes.into()),
            (UsageKey::OUTPUT_TOKENS, output_tokens.into()),
            (
                UsageKey::OUTPUT_REASONING_TOKENS,
                reasoning_tokens.min(output_tokens).into(),
            ),
        ]);
        let priced = PriceRequest::new(&self.model, &usage)
            .with_provider_id(self.provider)
            .with_timestamp(request.time);
        genai_prices::calculate(&priced).ok()
    }
}
