"""What gradsmith plugs into nbgrader, so that nbgrader's own commands agree with ours."""

from pathlib import Path
from typing import Any

from nbconvert.preprocessors import CSSHTMLHeaderPreprocessor
from nbgrader.preprocessors import CheckCellMetadata, ClearMarkScheme, GetGrades

from gradsmith.storage.environment import put_scripts_on_path
from gradsmith.teaching import nbgrader_plugin
from gradsmith.teaching.course.release import RELEASE_STEPS


def apply(config: Any, root: Path) -> None:
    put_scripts_on_path()
    config.CourseDirectory.root = str(root)
    config.CourseDirectory.release_directory = "notebooks"
    config.CourseDirectory.solution_directory = "solutions"
    config.GenerateAssignment.preprocessors = list(RELEASE_STEPS)
    config.Autograde.sanitize_preprocessors = [nbgrader_plugin.Grade]
    config.Autograde.autograde_preprocessors = [CheckCellMetadata]
    config.GenerateFeedback.preprocessors = [
        GetGrades,
        nbgrader_plugin.HideTests,
        ClearMarkScheme,
        CSSHTMLHeaderPreprocessor,
    ]
