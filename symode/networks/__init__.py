"""Networks: values and time derivatives at given times. They know no equations."""
