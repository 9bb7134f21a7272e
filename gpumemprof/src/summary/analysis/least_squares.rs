//! Least squares for a handful of unknowns.

use std::iter::zip;

/// The weights of `columns` that come closest to `target`, unless the columns do not determine them.
pub(super) fn solve(columns: &[Vec<f64>], target: &[f64]) -> Option<Vec<f64>> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    // Gram-Schmidt, which bears columns as unlike in size as 1 and x² better than the normal equations.
    let mut units: Vec<Vec<f64>> = Vec::new();
    let mut shares: Vec<Vec<f64>> = Vec::new();
    for column in columns {
        let mut rest = column.clone();
        let mut share = Vec::new();
        for unit in &units {
            let along = dot(unit, &rest);
            zip(&mut rest, unit).for_each(|(rest, unit)| *rest -= along * unit);
            share.push(along);
        }
        let length = Some(dot(&rest, &rest).sqrt())
            .filter(|&length| length > 1e-7 * dot(column, column).sqrt())?;
        units.push(rest.iter().map(|value| value / length).collect());
        share.push(length);
        shares.push(share);
    }
    let mut weights: Vec<f64> = units.iter().map(|unit| dot(unit, target)).collect();
    for (column, share) in shares.iter().enumerate().rev() {
        weights[column] /= share[column];
        let weight = weights[column];
        for (earlier, share) in zip(&mut weights[..column], share) {
            *earlier -= share * weight;
        }
    }
    Some(weights)
}
