//! Which profiler a new scope would go to.

use std::sync::Arc;

use super::registry::Registry;
use super::threads;
use crate::base::internal;

/// `named`, else the innermost open scope's, else the global one; `None` if it is not recording.
pub(crate) fn recording_registry(named: Option<&Arc<Registry>>) -> Option<Arc<Registry>> {
    let own = internal();
    if crate::base::OFF || own.is_nested() {
        return None;
    }
    let innermost = || {
        threads::with_stack(|stack| {
            let place = stack.top()?.place;
            Some(stack.tables.registry(place).clone())
        })
    };
    let registry = named.cloned().or_else(innermost);
    Some(registry.unwrap_or_else(|| Registry::global().clone())).filter(|it| it.is_enabled())
}
