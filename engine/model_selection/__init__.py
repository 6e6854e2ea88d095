"""Model comparison, parameter search, feature selection and holdout evaluation."""
