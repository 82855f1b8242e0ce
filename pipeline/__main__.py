from pipeline import _load

if __name__ == "__main__":
    _load("pipeline.cli").main(prog_name="pipeline")
