FROM python:3.11-slim

WORKDIR /source
COPY requirements.txt ./
RUN pip install --no-cache-dir -r requirements.txt
COPY . ./
RUN pip install --no-cache-dir --no-deps .

RUN useradd --uid 10001 --no-create-home keywatch && install -d -o keywatch -m 700 /data /data/backups /data/uploads
USER 10001
WORKDIR /data
ENV KEYWATCH_HOME=/data PYTHONUNBUFFERED=1
VOLUME /data
EXPOSE 8000

ENTRYPOINT ["keywatch"]
CMD ["serve", "--host", "0.0.0.0"]
