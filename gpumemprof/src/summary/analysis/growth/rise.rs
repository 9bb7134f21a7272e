//! Telling a level that keeps rising from one that warms up, levels off or comes and goes.

/// A level that was still rising at its last point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Rise {
    /// From the first point to the last.
    pub bytes: f64,
    /// Per unit of x, over the later half.
    pub slope: f64,
}

/// The level at `x`, on the line between the points on either side.
fn level_at(points: &[(f64, f64)], x: f64) -> f64 {
    let after = points
        .partition_point(|point| point.0 < x)
        .clamp(1, points.len() - 1);
    let ((x0, y0), (x1, y1)) = (points[after - 1], points[after]);
    if x1 > x0 {
        y0 + (y1 - y0) * (x - x0) / (x1 - x0)
    } else {
        y1
    }
}

/// `points` are in the order of x. The first quarter is left to warm-up.
pub(super) fn steady(points: &[(f64, f64)]) -> Option<Rise> {
    let (&(start, first), &(end, last)) = (points.first()?, points.last()?);
    if end <= start {
        return None;
    }
    let at = |share: f64| level_at(points, start + (end - start) * share);
    let (second, third, fourth) = (at(0.5) - at(0.25), at(0.75) - at(0.5), last - at(0.75));
    let keeps_pace =
        second >= 0.0 && third > 0.0 && fourth >= 0.6 * second.max(third) && third >= 0.1 * fourth;
    let later = points
        .iter()
        .filter(|point| point.0 >= start + (end - start) / 4.0);
    let deepest_fall = later.scan(f64::MIN, |top, &(_, level)| {
        *top = top.max(level);
        Some(*top - level)
    });
    let never_falls_back = deepest_fall.fold(0.0, f64::max) <= (last - at(0.25)) / 5.0;
    (keeps_pace && never_falls_back).then(|| Rise {
        bytes: last - first,
        slope: (third + fourth) / ((end - start) / 2.0),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slope(level: impl Fn(f64) -> f64) -> Option<f64> {
        let points: Vec<_> = (0..=16)
            .map(|x| (f64::from(x), level(f64::from(x))))
            .collect();
        steady(&points).map(|rise| rise.slope)
    }

    #[test]
    fn rises() {
        assert_eq!(slope(|x| 3.0 * x), Some(3.0));
        assert_eq!(
            slope(|x| x + if x > 0.0 { 1e6 } else { 0.0 }),
            Some(1.0),
            "after a warm-up"
        );
        assert_eq!(slope(|x| (x - 8.0).max(0.0)), Some(1.0), "from half way");
        assert_eq!(slope(|x| x * x), Some(24.0));
    }

    #[test]
    fn other_shapes() {
        assert_eq!(slope(|_| 5.0), None);
        assert_eq!(slope(|x| x.min(13.0)), None, "a cache that fills");
        assert_eq!(
            slope(|x| 1.0 - (-x / 6.0).exp()),
            None,
            "one that fills ever more slowly"
        );
        assert_eq!(slope(|x| x % 6.0), None, "one that is cleared");
        assert_eq!(
            slope(|x| if x > 14.0 { 9.0 } else { x / 100.0 }),
            None,
            "one late step"
        );
    }
}
