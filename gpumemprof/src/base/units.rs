//! Sizes and times as text.

use crate::{Error, Result};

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
    format!("{:.*}", precision.min(50), Size(bytes))
}

/// Displays as [`format_bytes`] does, with any precision given, and without allocating.
pub(crate) struct Size(pub u64);

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0 < 1024 {
            return write!(f, "{} B", self.0);
        }
        let precision = f.precision().unwrap_or(2);
        let (mut value, mut unit) = (self.0 as f64, 0);
        loop {
            (value, unit) = (value / 1024.0, unit + 1);
            let text =
                crate::base::fixed_text::FixedText::<80>::of(format_args!("{value:.precision$}"));
            // Judged after rounding, so that 1023.999 KB moves on to MB.
            if unit + 1 == UNITS.len()
                || text.as_str().parse().is_ok_and(|shown: f64| shown < 1024.0)
            {
                return write!(f, "{} {}", text.as_str(), UNITS[unit]);
            }
        }
    }
}

/// As [`format_bytes`], with a minus sign below zero: `-2.00 KB`.
#[must_use]
pub fn format_bytes_signed(bytes: i64) -> String {
    let sign = if bytes < 0 { "-" } else { "" };
    format!("{sign}{}", format_bytes(bytes.unsigned_abs()))
}

/// The bytes in one of a unit: `MB`, `MiB` or `M`, in any letter case.
fn unit_bytes(unit: &str) -> Result<u64, String> {
    let upper = unit.to_ascii_uppercase();
    let power = UNITS.iter().position(|&known| {
        let rest = upper.strip_prefix(&known[..1]);
        upper == known || known != "B" && matches!(rest, Some("" | "IB"))
    });
    power
        .map(|power| 1 << (10 * power))
        .ok_or_else(|| format!("`{unit}` is not one of the units {}", UNITS.join(", ")))
}

/// Converts between units in base 1024: `B` to `PB`, also written `MiB` or `M`, in any letter case.
///
/// ```
/// assert_eq!(gpumemprof::convert_bytes(5120.0, "MB", "gb"), Ok(5.0));
/// ```
///
/// # Errors
/// [`Error::InvalidSize`] for an unknown unit, or a value or result that is not finite.
pub fn convert_bytes(value: f64, from: &str, to: &str) -> Result<f64> {
    let bytes = |unit: &str| unit_bytes(unit.trim()).map_err(Error::InvalidSize);
    Some(value * (bytes(from)? as f64 / bytes(to)? as f64))
        .filter(|converted| converted.is_finite())
        .ok_or_else(|| Error::InvalidSize(format!("{value:e} {from} is not finite in {to}")))
}

/// Reads a size as people type it: `64MB`, `1.5 GiB`, `512m`, `0 B`.
///
/// Every unit is in base 1024, in any letter case. A whole number alone is bytes. What a fraction
/// leaves below one byte is dropped.
///
/// ```
/// assert_eq!(gpumemprof::parse_bytes("1.5 GiB"), Ok(3 << 29));
/// ```
///
/// # Errors
/// [`Error::InvalidSize`], which says what is wrong with the text.
pub fn parse_bytes(text: &str) -> Result<u64> {
    read_size(text.trim())
        .map_err(|cause| Error::InvalidSize(format!("`{text}` is not a size: {cause}")))
}

fn read_size(text: &str) -> Result<u64, String> {
    if text.starts_with(['-', '−']) {
        return Err("it is negative".into());
    }
    if text.contains(',') {
        return Err("a comma could mean decimals or thousands; write `1.5` or `1500`".into());
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.' || c == '_';
    let (number, unit) = text.split_at(text.find(|c| !is_numeric(c)).unwrap_or(text.len()));
    let number = number.replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    if whole.is_empty() && fraction.is_empty() || fraction.contains('.') {
        return Err("expected a number and a unit, as in `64 MB`".into());
    }
    let unit = match unit.trim_start() {
        "" if number.contains('.') => return Err("it needs a unit, as in `1.5 GB`".into()),
        "" => 1,
        unit => unit_bytes(unit)?,
    };
    if unit == 1 && fraction.bytes().any(|digit| digit != b'0') {
        return Err("it is not a whole number of bytes".into());
    }
    // In integers, since a float is not exact beyond 2^53.
    let worth = |digit: u8| u64::from(digit - b'0') * unit;
    let part = fraction
        .bytes()
        .rfold(0, |carry, digit| (worth(digit) + carry) / 10);
    whole
        .bytes()
        .try_fold(0u64, |sum, digit| {
            sum.checked_mul(10)?.checked_add(worth(digit))
        })
        .and_then(|bytes| bytes.checked_add(part))
        .ok_or_else(|| "it does not fit in 64 bits".into())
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
    fn typed_sizes() {
        for (text, bytes) in [
            ("64MB", 64 * MB),
            (" 1.5 GiB ", 1536 * MB),
            ("512m", 512 * MB),
            ("0 B", 0),
            ("4096", 4096),
            ("1_000 kb", 1_024_000),
            (".5K", 512),
            ("0.1 KB", 102),
            ("2 PB", 1 << 51),
            ("18446744073709551615", u64::MAX),
            ("16383.99999999999999999999999 PB", u64::MAX),
        ] {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
        for (text, cause) in [
            ("", "expected a number"),
            ("MB", "expected a number"),
            ("1.2.3 MB", "expected a number"),
            ("NaN", "expected a number"),
            ("-1 MB", "negative"),
            ("1,024 MB", "comma"),
            ("1.5", "needs a unit"),
            ("1.5 B", "whole number"),
            ("1e3", "`e3` is not one of the units"),
            ("8 Mbit", "`Mbit` is not one of the units"),
            ("8 BiB", "`BiB` is not one of the units"),
            ("8 µB", "`µB` is not one of the units"),
            ("16384 PB", "64 bits"),
        ] {
            let message = parse_bytes(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    #[test]
    fn conversions() {
        assert_eq!(convert_bytes(5120.0, "MB", "GB"), Ok(5.0));
        assert_eq!(convert_bytes(-2.0, "tb", "b"), Ok(-2_199_023_255_552.0));
        assert_eq!(convert_bytes(512.0, "B", "KiB"), Ok(0.5));
        let unknown = convert_bytes(1.0, "MB", "XB").unwrap_err().to_string();
        assert!(unknown.starts_with("`XB` is not one of"), "{unknown}");
        assert!(convert_bytes(1.0, "", "B").is_err());
        assert!(convert_bytes(f64::NAN, "B", "B").is_err());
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
