//! Medians, spread and ratios, as text, JSON and a chart.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::method::percentile;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

impl Bound {
    /// How many times better than the bound this figure is.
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

pub(super) struct Side {
    pub(super) name: &'static str,
    pub(super) target: Option<Bound>,
    pub(super) rounds: Vec<f64>,
    pub(super) skipped: Option<&'static str>,
}

/// One measure. Its first side is ours.
pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) unit: &'static str,
    pub(super) sides: Vec<Side>,
}

/// To three significant digits.
fn rounded(figure: f64) -> f64 {
    format!("{figure:.2e}").parse().unwrap_or(figure)
}

impl Row {
    /// Ours to this side's, taken within each round, where both met the same machine.
    fn ratio(&self, index: usize) -> Option<f64> {
        let ratios: Vec<_> = self.sides[0]
            .rounds
            .iter()
            .zip(&self.sides[index].rounds)
            .map(|(ours, theirs)| ours / theirs)
            .collect();
        (index > 0 && !ratios.is_empty()).then(|| percentile(&ratios, 50))
    }

    fn margin(&self, index: usize) -> Option<f64> {
        let side = Some(&self.sides[index]).filter(|side| side.skipped.is_none())?;
        Some(
            side.target?.margin(
                self.ratio(index)
                    .unwrap_or_else(|| percentile(&side.rounds, 50)),
            ),
        )
    }

    pub(super) fn json(&self) -> Value {
        let side = |(index, side): (usize, &Side)| {
            json!({
                "name": side.name, "median": percentile(&side.rounds, 50), "rounds": side.rounds, "skipped": side.skipped,
                "ratio": self.ratio(index), "target": side.target, "met": self.margin(index).map(|it| it >= 1.0),
            })
        };
        json!({"measure": self.name, "unit": self.unit, "sides": self.sides.iter().enumerate().map(side).collect::<Value>()})
    }
}

impl fmt::Display for Row {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "{}", self.name)?;
        for (index, side) in self.sides.iter().enumerate() {
            let [least, median, greatest] =
                [0, 50, 100].map(|percent| rounded(percentile(&side.rounds, percent)));
            let figure = side.skipped.map_or_else(
                || format!("{median} {} ({least} to {greatest})", self.unit),
                |why| format!("skipped: {why}"),
            );
            let ratio = self
                .ratio(index)
                .map(|ratio| format!("ratio {}", rounded(ratio)))
                .unwrap_or_default();
            let verdict = side.target.zip(self.margin(index)).map(|(target, margin)| {
                format!("{}: {target}", if margin >= 1.0 { "met" } else { "MISSED" })
            });
            let line = format!(
                "  {:16}{figure:34}{ratio:16}{}",
                side.name,
                verdict.unwrap_or_default()
            );
            writeln!(formatter, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// A bar for each target: how many times better or worse than it the figure is, on a logarithmic scale.
pub(super) fn chart(rows: &[Row]) -> String {
    const AXIS: f64 = 560.0;
    const DOUBLING: f64 = 70.0;
    let margins = rows.iter().flat_map(|row| {
        (0..row.sides.len()).filter_map(move |index| Some((row, index, row.margin(index)?)))
    });
    let bar = |(place, (row, index, margin)): (usize, (&Row, usize, f64))| {
        let (y, length) = (
            40 + 24 * place,
            (margin.log2() * DOUBLING).clamp(-2.5 * DOUBLING, 2.5 * DOUBLING),
        );
        let label = if index == 0 {
            row.name.to_owned()
        } else {
            format!("{}, against {}", row.name, row.sides[index].name)
        };
        let (x, width, colour) = (
            AXIS + length.min(0.0),
            length.abs(),
            if margin >= 1.0 { "#1a7f37" } else { "#cf222e" },
        );
        format!(
            "<text x='10' y='{}'>{label}</text><rect x='{x:.0}' y='{y}' width='{width:.0}' height='16' fill='{colour}'/>\
             <text x='{:.0}' y='{0}'>{margin:.2}×</text>\n",
            y + 13,
            AXIS + length.max(0.0) + 6.0
        )
    };
    let bars: Vec<_> = margins.enumerate().map(bar).collect();
    let height = 48 + 24 * bars.len();
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='800' height='{height}' fill='white'/><path d='M{AXIS} 32V{height}' stroke='black'/>\n\
         <text x='{AXIS}' y='22' text-anchor='middle'>missed ← target → met</text>\n{}</svg>\n",
        bars.concat()
    )
}
