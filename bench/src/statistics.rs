//! Percentiles, for the benchmark's figures and for the soak's search for leaks.

/// The sample below which `percent` of the samples lie, or NaN if there are no samples.
///
/// A position between two samples gives their mean, so that the median of an even number is fair.
pub(crate) fn percentile(samples: &[f64], percent: usize) -> f64 {
    if samples.is_empty() {
        return f64::NAN;
    }
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);

    let position_in_hundredths = (sorted.len() - 1) * percent;
    let low = sorted[position_in_hundredths / 100];
    let high = sorted[position_in_hundredths.div_ceil(100)];
    low.midpoint(high)
}

pub(crate) fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}
