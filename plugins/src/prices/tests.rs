//! The expected costs are worked out from the providers' own price lists, as they were on `DAY`.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use super::*;

/// 1 November 2026.
const DAY: Duration = Duration::from_secs(1_793_491_200);

/// A request with `input` tokens, 20,000 more read from the cache, and 1,000 of output.
fn request<'a>(provider: &'a str, model: &'a str, input_tokens: u32) -> Request<'a> {
    let (provider, base_url) = provider.split_once(' ').unwrap_or((provider, ""));
    let usage = Usage {
        input_tokens,
        cache_read_tokens: 20_000,
        output_tokens: 1000,
        reasoning_tokens: 400,
        ..Usage::default()
    };
    Request {
        provider,
        base_url,
        model,
        response_model: "",
        usage,
        time: UNIX_EPOCH + DAY,
    }
}

/// Millionths of a dollar.
fn micros(dollars: f64) -> u64 {
    (dollars * 1e6).round() as u64
}

fn total(prices: &PriceList, request: Request) -> Option<u64> {
    prices.cost(request).map(|cost| micros(cost.total()))
}

#[test]
fn common_models_are_priced_with_no_configuration() {
    let sonnet = 30_000 + 6000 + 15_000;
    let gpt_5 = 12_500 + 2500 + 10_000;
    for (provider, model, wanted) in [
        ("openai-api", "gpt-5", Some(gpt_5)),
        (
            "openai",
            "gpt-4o-2024-08-06",
            Some(25_000 + 25_000 + 10_000),
        ),
        ("openai", "o3", Some(20_000 + 10_000 + 8000)),
        ("anthropic", "claude-sonnet-4-5-20250929", Some(sonnet)),
        ("gemini", "gemini-2.5-pro", Some(12_500 + 2500 + 10_000)),
        (
            "gemini",
            "models/gemini-2.5-pro",
            Some(12_500 + 2500 + 10_000),
        ),
        ("openrouter", "anthropic/claude-sonnet-4.5", Some(sonnet)),
        ("openrouter", "openai/gpt-5:nitro", Some(gpt_5)),
        (
            "custom https://openrouter.ai/api/v1",
            "openai/gpt-5",
            Some(gpt_5),
        ),
        // A company's gateway passes the maker's price on.
        ("custom http://gateway/v1", "gpt-5", Some(gpt_5)),
        ("", "anthropic/claude-sonnet-4.5", Some(sonnet)),
        ("anthropic", "claude-sonnet-4.5", Some(sonnet)),
        ("openrouter", "acme/one:free", Some(0)),
        ("anthropic", "claude-sonnet-4-5-fast", None),
        ("openai-codex", "gpt-5", Some(0)),
        // These may run on the operator's own machine.
        ("custom http://localhost:11434/v1", "deepseek-r1", None),
        ("custom", "openai/gpt-oss-20b", None),
        ("lmstudio", "gemini-2.5-pro-distill", None),
        ("openai", "no-such-model", None),
        ("", "", None),
    ] {
        let cost = total(&PriceList::default(), request(provider, model, 10_000));
        assert_eq!(cost, wanted, "{provider} {model}");
    }
}

#[test]
fn a_long_prompt_has_the_higher_prices_in_each_part() {
    let mut long = request("anthropic", "claude-sonnet-4-5", 190_000);
    long.usage.cache_write_tokens = 4000;
    let cost = PriceList::default().cost(long).unwrap();
    assert_eq!(
        [
            cost.input,
            cost.cache_read,
            cost.cache_write,
            cost.output,
            cost.fee
        ]
        .map(micros),
        [1_140_000, 12_000, 30_000, 22_500, 0]
    );
    for (provider, model) in [
        ("gemini", "gemini-2.5-pro"),
        ("openrouter", "google/gemini-2.5-pro"),
    ] {
        let cost = total(&PriceList::default(), request(provider, model, 190_000));
        assert_eq!(cost, Some(475_000 + 5000 + 15_000), "{model}");
    }
}

#[test]
fn the_operators_prices_go_first_and_have_tiers() {
    let tiers = json!([
        {"above": 200_000, "input": 3, "output": 30, "cache_read": 0},
        {"above": 100_000, "input": 2, "output": 20},
    ]);
    let prices = json!({"gpt-5": {"input": 1, "output": 10, "tiers": tiers}});
    let prices: PriceList = serde_json::from_value(prices).unwrap();
    for (input, wanted) in [(80_000, 110_000), (80_001, 220_002), (190_000, 600_000)] {
        let mut request = request("openai", "gpt-5", input);
        request.response_model = "gpt-5-2025-08-07";
        assert_eq!(total(&prices, request), Some(wanted));
    }

    let tier = json!({"above": 1, "input": -1, "output": 1});
    let negative = json!({"m": {"input": 1, "output": 1, "tiers": [tier]}});
    let negative: PriceList = serde_json::from_value(negative).unwrap();
    assert_eq!(
        (prices.mistakes().count(), negative.mistakes().count()),
        (0, 1)
    );
}

#[test]
fn too_many_unpriced_models_are_cut_and_say_so() {
    let mut unpriced = Unpriced::default();
    assert_eq!(unpriced.names(), None);
    for number in 0..1000 {
        unpriced.insert(&format!("model-{number}"));
    }
    let names = unpriced.names().unwrap();
    assert!(names.contains("model-40,") && names.ends_with("and more") && names.len() < 700);
}
