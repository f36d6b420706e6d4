//! Medians, spread and ratios.

use serde_json::json;

/// One measure, with each side's figure in each round, in microseconds.
pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) hookwire: Vec<f64>,
    pub(crate) relay: Vec<f64>,
}

/// The least, the median and the greatest.
pub(crate) fn spread(samples: &[f64]) -> [f64; 3] {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    [sorted.first(), sorted.get(sorted.len() / 2), sorted.last()].map(|sample| sample.copied().unwrap_or(f64::NAN))
}

pub(crate) fn print(rows: &[Row], as_json: bool) {
    // Taken within each round, where both sides met the same machine.
    let ratio =
        |row: &Row| spread(&row.hookwire.iter().zip(&row.relay).map(|(ours, raw)| ours / raw).collect::<Vec<_>>())[1];
    if as_json {
        let row = |row: &Row| json!({"measure": row.name, "hookwire_us": row.hookwire, "relay_us": row.relay, "ratio": ratio(row)});
        return println!("{}", rows.iter().map(row).collect::<serde_json::Value>());
    }
    let cell = |samples: &[f64]| {
        let [least, median, greatest] = spread(samples);
        format!("{median:.0} µs ({least:.0} to {greatest:.0})")
    };
    println!("{:34}{:24}{:24}ratio", "median of rounds (range)", "hookwire", "raw relay");
    for row in rows {
        println!("{:34}{:24}{:24}{:.2}", row.name, cell(&row.hookwire), cell(&row.relay), ratio(row));
    }
}
