//! Everything that DataFusion's SQL planner looks up while it plans an expression.

use std::sync::Arc;

use chrono_tz::Tz;
use datafusion_expr::planner::{ExprPlanner, TypePlanner};
use datafusion_expr::{AggregateUDF, ScalarUDF, WindowUDF};

use super::aggregates::{self, Aggregate, Window};
use super::builtin::Builtin;
use super::functions;
use super::planner::FlinkPlanner;
use crate::custom::Functions;
use crate::types::FlinkTypes;

/// Flink's functions, operators and types for a job in one time zone. Names are in lower case.
#[derive(Clone, Debug)]
pub struct Library {
    zone: Tz,
    planners: Vec<Arc<dyn ExprPlanner>>,
    custom: Functions,
}

impl Library {
    /// The library of a job whose `table.local-time-zone` is `zone`.
    pub fn new(zone: Tz) -> Self {
        Self { zone, planners: vec![Arc::new(FlinkPlanner)], custom: Functions::default() }
    }

    pub(crate) fn with(self, custom: &Functions) -> Self {
        Self { custom: custom.clone(), ..self }
    }

    /// The scalar function called `name`.
    pub fn scalar(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let name = name.to_ascii_lowercase();
        let custom = self.custom.scalars.get(&name).cloned();
        custom.or_else(|| Some(Arc::new(Builtin::named(&name, self.zone)?.into())))
    }

    /// The signature of the aggregate function called `name`.
    pub fn aggregate(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        let name = name.to_ascii_lowercase();
        let custom = self.custom.aggregates.get(&name).map(|(declared, _)| declared.clone());
        custom.or_else(|| Some(Arc::new(Aggregate::named(&name)?.into())))
    }

    /// The signature of the function called `name` that needs an `OVER` clause.
    pub fn window(&self, name: &str) -> Option<Arc<WindowUDF>> {
        Some(Arc::new(Window::named(&name.to_ascii_lowercase())?.into()))
    }

    /// The names of the scalar functions, without the operators.
    pub fn scalar_names(&self) -> Vec<String> {
        let is_word = |name: &&str| name.starts_with(|first: char| first.is_ascii_alphabetic());
        functions::names()
            .filter(is_word)
            .map(String::from)
            .chain(self.custom.scalars.keys().cloned())
            .collect()
    }

    /// The names of the aggregate functions.
    pub fn aggregate_names(&self) -> Vec<String> {
        aggregates::aggregate_names()
            .map(String::from)
            .chain(self.custom.aggregates.keys().cloned())
            .collect()
    }

    /// The names of the functions that need an `OVER` clause.
    pub fn window_names(&self) -> Vec<String> {
        aggregates::window_names().map(String::from).collect()
    }

    /// The hooks that plan operators, literals and field access.
    pub fn expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    /// The hook that resolves type names.
    pub fn type_planner(&self) -> Arc<dyn TypePlanner> {
        Arc::new(FlinkTypes(self.zone))
    }
}
