//! The providers' published prices, from the crate `genai-prices`, which has them built in.
//!
//! One model costs different amounts at different providers, and nothing on the operator's own
//! machine. So this module first decides whose prices apply, and gives no cost where it cannot.

use genai_prices::{Calculator, PriceCalculation, PriceRequest, UsageKey};

use super::{Cost, Request};
use crate::usage::Usage;

/// Hermes's providers that are paid for by subscription, and not by the token.
const SUBSCRIPTIONS: [&str; 1] = ["openai-codex"];
/// How the names of models begin that only their makers run. Any gateway in between passes the
/// maker's price on.
const PROPRIETARY: [&str; 7] = ["claude", "gemini", "gpt-", "chatgpt", "o1", "o3", "o4"];
/// The suffixes by which OpenRouter is told how to choose among a model's hosts.
const ROUTING_SUFFIXES: [&str; 4] = [":nitro", ":floor", ":exacto", ":online"];

/// Decodes the prices now, which otherwise delays the first request by tens of milliseconds.
pub(crate) fn load() {
    let _ = Calculator::bundled();
}

/// Whether this is a model of OpenAI, Anthropic or Google whose weights are not public.
pub(crate) fn is_proprietary(model: &str) -> bool {
    let name = without_maker(model).to_lowercase();
    PROPRIETARY.iter().any(|start| name.starts_with(start)) && !name.starts_with("gpt-oss")
}

/// Turns `anthropic/claude-opus-4` into `claude-opus-4`.
fn without_maker(model: &str) -> &str {
    model.rsplit('/').next().unwrap_or(model)
}

pub(super) fn cost(request: Request) -> Option<Cost> {
    if SUBSCRIPTIONS.contains(&request.provider) {
        return Some(Cost::default());
    }
    let provider = provider_of(request);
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
#[derive(Clone, Copy)]
struct Entry<'a> {
    /// `None` stands for the model's maker.
    provider: Option<&'a str>,
    model: &'a str,
}

/// The entries to try for a model, best first.
fn entries<'a>(provider: Option<&'a str>, model: &'a str) -> Vec<Entry<'a>> {
    let mut entries = Vec::new();
    if provider.is_some() {
        entries.push(Entry { provider, model });
    }
    // A suffix such as `:free` changes the price.
    if is_proprietary(model) && !model.contains(':') {
        let (provider, name) = (None, without_maker(model));
        entries.push(Entry {
            provider,
            model: name,
        });
        // OpenRouter spells some names its own way, and other gateways follow it.
        entries.push(Entry {
            provider: Some("openrouter"),
            model,
        });
    }
    entries
}

impl Entry<'_> {
    /// The library gives one amount for all of the input. So the prompt is priced as if nothing were
    /// cached, and again with its cache reads, and the differences give each part's share.
    fn cost(self, request: Request) -> Option<Cost> {
        let usage = request.usage;
        let (reads, writes) = (usage.cache_read_tokens, usage.cache_write_tokens);
        let whole = self.calculate(request, reads, writes)?;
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

    fn calculate(self, request: Request, reads: u32, writes: u32) -> Option<PriceCalculation> {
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
        let mut priced = PriceRequest::new(self.model, &usage).with_timestamp(request.time);
        priced.provider_id = self.provider;
        genai_prices::calculate(&priced).ok()
    }
}
