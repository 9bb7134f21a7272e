//! `shapes SHAPE SEED [NAMING]`: a random program that is known to leak in `culprit`, or not to leak.
//! `shapes` alone lists the shapes. The naming changes the scopes' names and nothing else.

mod healthy;
mod leaking;
mod plan;

use plan::Plan;

type Program = fn(&Plan);

#[gpumemprof::main]
fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let leaking = leaking::ALL.map(|(name, program)| (format!("leak_{name}"), program));
    let healthy = healthy::ALL.map(|(name, program)| (format!("healthy_{name}"), program));
    let mut all = leaking.into_iter().chain(healthy).enumerate();
    let number = |at: usize| {
        arguments
            .get(at)
            .map_or(0, |text| text.parse::<u64>().unwrap())
    };
    match arguments.first() {
        None => all.for_each(|(_, (name, _))| println!("{name}")),
        Some(wanted) => {
            let (at, (_, program)) = all.find(|(_, (name, _))| name == wanted).unwrap();
            let plan = Plan::new(1000 * number(1) + at as u64, number(2));
            eprintln!("{plan:?}");
            program(&plan);
        }
    }
}
