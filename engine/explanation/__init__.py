"""SHAP values of fitted and saved models, and the coefficients of linear ones."""
