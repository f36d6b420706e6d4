//! Presents the figures as text, as JSON and as a chart.
//!
//! A ratio is taken within each round, where both sides met the same state of the machine. The
//! report gives the median of those ratios, which is not the ratio of the medians.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use crate::statistics::{median, percentile};

/// A target for a figure or a ratio.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

impl Bound {
    /// How many times better than the bound `figure` is. A margin of 1 or more meets the target.
    fn margin(self, figure: f64) -> f64 {
        match self {
            Self::AtMost(most) => most / figure,
            Self::AtLeast(least) => figure / least,
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::AtMost(most) => write!(formatter, "at most {}", rounded(most)),
            Self::AtLeast(least) => write!(formatter, "at least {}", rounded(least)),
        }
    }
}

/// What one side of a measure achieved.
pub(super) struct SideResult {
    pub(super) name: &'static str,
    pub(super) target: Option<Bound>,
    /// The figure of each round.
    pub(super) rounds: Vec<f64>,
    /// Why the side was not measured, if it was not.
    pub(super) skipped: Option<&'static str>,
}

/// The results of one measure. The first side is the one that is judged.
pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) unit: &'static str,
    pub(super) sides: Vec<SideResult>,
}

/// Rounds to three significant digits.
fn rounded(figure: f64) -> f64 {
    format!("{figure:.2e}").parse().unwrap_or(figure)
}

impl Row {
    /// The ratio of the first side's figure to that of the side at `index`.
    fn ratio(&self, index: usize) -> Option<f64> {
        let ours = &self.sides[0].rounds;
        let theirs = &self.sides[index].rounds;
        if index == 0 || ours.is_empty() || theirs.is_empty() {
            return None;
        }
        let ratios: Vec<f64> = ours
            .iter()
            .zip(theirs)
            .map(|(ours, theirs)| ours / theirs)
            .collect();
        Some(median(&ratios))
    }

    /// The margin over the target of the side at `index`, if it has one and was measured.
    fn margin(&self, index: usize) -> Option<f64> {
        let side = &self.sides[index];
        if side.skipped.is_some() {
            return None;
        }
        let figure = self.ratio(index).unwrap_or_else(|| median(&side.rounds));
        Some(side.target?.margin(figure))
    }

    fn meets_target(&self, index: usize) -> Option<bool> {
        Some(self.margin(index)? >= 1.0)
    }

    pub(super) fn json(&self) -> Value {
        let mut sides = Vec::new();
        for (index, side) in self.sides.iter().enumerate() {
            sides.push(json!({
                "name": side.name,
                "median": median(&side.rounds),
                "rounds": side.rounds,
                "skipped": side.skipped,
                "ratio": self.ratio(index),
                "target": side.target,
                "met": self.meets_target(index),
            }));
        }
        json!({"measure": self.name, "unit": self.unit, "sides": sides})
    }

    /// Describes a side's median and its spread.
    fn describe_figure(&self, side: &SideResult) -> String {
        if let Some(why) = side.skipped {
            return format!("skipped: {why}");
        }
        let least = rounded(percentile(&side.rounds, 0));
        let median = rounded(median(&side.rounds));
        let greatest = rounded(percentile(&side.rounds, 100));
        format!("{median} {} ({least} to {greatest})", self.unit)
    }
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "{}", self.name)?;
        for (index, side) in self.sides.iter().enumerate() {
            let figure = self.describe_figure(side);
            let ratio = match self.ratio(index) {
                Some(ratio) => format!("ratio {}", rounded(ratio)),
                None => String::new(),
            };
            let verdict = match (side.target, self.meets_target(index)) {
                (Some(target), Some(true)) => format!("met: {target}"),
                (Some(target), Some(false)) => format!("MISSED: {target}"),
                _ => String::new(),
            };

            let line = format!("  {:16}{figure:34}{ratio:16}{verdict}", side.name);
            writeln!(formatter, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// The x coordinate at which a figure exactly meets its target.
const AXIS_X: f64 = 560.0;
const PIXELS_PER_DOUBLING: f64 = 70.0;
const MAX_BAR_PIXELS: f64 = 2.5 * PIXELS_PER_DOUBLING;
const BAR_SPACING: usize = 24;

/// Draws an SVG chart with a bar for each target. A bar shows how many times better or worse than
/// its target the figure is, on a logarithmic scale.
pub(super) fn chart(rows: &[Row]) -> String {
    let mut bars = Vec::new();
    for row in rows {
        for (index, side) in row.sides.iter().enumerate() {
            let Some(margin) = row.margin(index) else {
                continue;
            };
            let label = match index {
                0 => row.name.to_owned(),
                _ => format!("{}, against {}", row.name, side.name),
            };
            bars.push(bar(bars.len(), &label, margin));
        }
    }

    let height = 48 + BAR_SPACING * bars.len();
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{height}' \
         font-family='sans-serif' font-size='13'>\n\
         <rect width='800' height='{height}' fill='white'/>\
         <path d='M{AXIS_X} 32V{height}' stroke='black'/>\n\
         <text x='{AXIS_X}' y='22' text-anchor='middle'>missed ← target → met</text>\n\
         {}</svg>\n",
        bars.concat()
    )
}

fn bar(position: usize, label: &str, margin: f64) -> String {
    // The length is negative for a missed target, whose bar points left.
    let length = (margin.log2() * PIXELS_PER_DOUBLING).clamp(-MAX_BAR_PIXELS, MAX_BAR_PIXELS);
    let x = AXIS_X + length.min(0.0);
    let y = 40 + BAR_SPACING * position;
    let width = length.abs();
    let colour = if margin >= 1.0 { "#1a7f37" } else { "#cf222e" };

    let text_y = y + 13;
    let margin_x = AXIS_X + length.max(0.0) + 6.0;
    format!(
        "<text x='10' y='{text_y}'>{label}</text>\
         <rect x='{x:.0}' y='{y}' width='{width:.0}' height='16' fill='{colour}'/>\
         <text x='{margin_x:.0}' y='{text_y}'>{margin:.2}×</text>\n"
    )
}
