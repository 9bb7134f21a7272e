//! Sizes and times as text.

const UNITS: [&str; 6] = ["B", "KB", "MB", "GB", "TB", "PB"];

pub(crate) const MB: u64 = 1 << 20;

/// A size in base 1024 with two decimals: `0 B`, `1.50 KB`, `5.00 GB`.
#[must_use]
pub fn format_bytes(bytes: u64) -> String {
    format_bytes_with(bytes, 2)
}

/// A size in base 1024 with `precision` decimals (at most 50). Whole bytes have none.
#[must_use]
pub fn format_bytes_with(bytes: u64, precision: usize) -> String {
    if bytes < 1024 {
        return format!("{bytes} B");
    }
    let precision = precision.min(50);
    let (mut value, mut unit) = (bytes as f64, 0);
    loop {
        (value, unit) = (value / 1024.0, unit + 1);
        let text = format!("{value:.precision$}");
        // Judged after rounding, so that 1023.999 KB moves on to MB.
        if unit + 1 == UNITS.len() || text.parse().is_ok_and(|shown: f64| shown < 1024.0) {
            return format!("{text} {}", UNITS[unit]);
        }
    }
}

/// As [`format_bytes`], with a minus sign below zero: `-2.00 KB`.
#[must_use]
pub fn format_bytes_signed(bytes: i64) -> String {
    let sign = if bytes < 0 { "-" } else { "" };
    format!("{sign}{}", format_bytes(bytes.unsigned_abs()))
}

/// A change in size, with a sign unless it is zero.
pub(crate) fn format_change(bytes: i64) -> String {
    let sign = if bytes > 0 { "+" } else { "" };
    format!("{sign}{}", format_bytes_signed(bytes))
}

/// A time with three digits.
pub(crate) fn format_ns(ns: u64) -> String {
    const STEPS: [(&str, f64); 7] = [
        ("ns", 1000.0),
        ("µs", 1000.0),
        ("ms", 1000.0),
        ("s", 60.0),
        ("min", 60.0),
        ("h", 24.0),
        ("d", f64::INFINITY),
    ];
    let mut value = ns as f64;
    let mut steps = STEPS.iter();
    let unit = steps.find_map(|&(unit, next)| {
        let fits = value < next - 0.5;
        if !fits {
            value /= next;
        }
        fits.then_some(unit)
    });
    let decimals = if ns < 1000 || value >= 99.95 {
        0
    } else {
        1 + usize::from(value < 9.995)
    };
    format!("{value:.decimals$} {}", unit.unwrap_or_default())
}

/// A count with thousands separated.
pub(crate) fn format_count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (bytes, text) in [
            (0, "0 B"),
            (1023, "1023 B"),
            (1024, "1.00 KB"),
            (1536, "1.50 KB"),
            (MB - 1, "1.00 MB"),
            (5_368_709_120, "5.00 GB"),
            (u64::MAX, "16384.00 PB"),
        ] {
            assert_eq!(format_bytes(bytes), text);
        }
        assert_eq!(format_bytes_with(1 << 30, 3), "1.000 GB");
        assert_eq!(format_bytes_with(MB - 400, 0), "1 MB");
        assert_eq!(format_bytes_signed(-2048), "-2.00 KB");
        assert_eq!(format_bytes_signed(i64::MIN), "-8192.00 PB");
    }

    #[test]
    fn times_and_counts() {
        for (ns, text) in [
            (0, "0 ns"),
            (5200, "5.20 µs"),
            (999_999, "1.00 ms"),
            (12_340_000_000, "12.3 s"),
            (5_400_000_000_000, "1.50 h"),
        ] {
            assert_eq!(format_ns(ns), text);
        }
        assert_eq!(format_count(1_002_003), "1,002,003");
    }
}
