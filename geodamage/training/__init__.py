"""Making models: training data, augmentation, fitting, calibration and export."""
