@echo off
rem Sets up whatever is missing, then starts Fireside. Takes the arguments of `fireside`: see .\start.cmd --help.
setlocal
set "venv=%~dp0.venv"
set "venv_python=%venv%\Scripts\python.exe"

"%venv_python%" -c "pass" >nul 2>nul
if %errorlevel% neq 0 call :make_venv
if %errorlevel% neq 0 goto failed
"%venv_python%" "%~dp0scripts\install.py"
if %errorlevel% neq 0 goto failed
"%venv_python%" "%~dp0app.py" %*
if %errorlevel% equ 0 exit /b 0

:failed
set "status=%errorlevel%"
rem After a double click, the window would close on the message.
if "%~1"=="" pause
exit /b %status%

:make_venv
echo ==^> Making .venv 1>&2
if defined PYTHON goto chosen
call :make_venv_with python
if %errorlevel% neq 0 call :make_venv_with py
if %errorlevel% equ 0 exit /b 0
uv --version >nul 2>nul
if %errorlevel% neq 0 goto no_python
uv venv --quiet --seed --clear --python 3.13 "%venv%"
exit /b %errorlevel%

:no_python
echo Error: Fireside needs Python 3.11 to 3.14, or uv. Install either, such as with: winget install astral-sh.uv 1>&2
exit /b 1

:chosen
call :make_venv_with "%PYTHON%"
if %errorlevel% equ 0 exit /b 0
echo Error: PYTHON is not Python 3.11 to 3.14. Point it at one that is, or unset it. 1>&2
exit /b 1

:make_venv_with
%1 -c "import sys; sys.exit(sys.version_info[1] not in range(11, 15))" >nul 2>nul
if %errorlevel% neq 0 exit /b 1
%1 -m venv --clear "%venv%"
exit /b %errorlevel%
