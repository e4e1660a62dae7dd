from tests.graphs import run_python


def test_a_command_starts_without_scikit_learn_and_leaves_it_and_the_collector_usable():
    run_python("""
        import gc, sys
        from subpool_dgl.cli.startup import load_libraries
        load_libraries()
        assert "lightgbm" in sys.modules and "sklearn" not in sys.modules and gc.isenabled()
        import sklearn
    """)
