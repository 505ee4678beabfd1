def show(summary):
    print({key: value for key, value in summary.items() if key != "bidders"})
